// The position of a sample stream: the counters that a checkpoint stores.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/limits.h"
#include "base/share.h"
#include "data/data_settings.h"

namespace megalith {

/// A place in the endless text of one corpus; corpus_stream.h explains the terms. For BERT, T5 and
/// BART the unit is a passage in place of a token.
struct CorpusCursor {
  int64_t token = 0;
  // The window that holds that token, so that resuming need not search for it.
  int64_t window = 0;
  int64_t window_start = 0;
  // How the window is cut into cells.
  int64_t cell_start = 0;
  int64_t cell_length = 1;

  bool operator==(const CorpusCursor&) const = default;
};

struct CorpusPosition {
  std::string fingerprint;
  /// The absolute prefix, only to notice a file that has changed under its name.
  std::string path;
  std::string group;
  Extent sequences;
  /// Its part of the blend: 0 for a corpus that an earlier part of the run used.
  double share = 0;
  /// The samples that it has given since the blend last changed.
  int64_t draws = 0;
  CorpusCursor cursor;

  bool operator==(const CorpusPosition&) const = default;
};

/// What the `megatron` order keeps. A converted checkpoint may lack any of it.
struct MegatronPosition {
  /// The number of samples for which the order was made.
  std::optional<int64_t> planned_samples;
  /// Of everything else that the order depends on.
  std::string digest;
  /// The samples taken from each part of the blend, so that resuming need not replay it.
  std::vector<int64_t> draws;

  bool operator==(const MegatronPosition&) const = default;
};

/// The default value is the start of any stream.
struct DataPosition {
  uint64_t seed = 0;
  int64_t samples = 0;
  DataOrder order = DataOrder::kStream;
  std::vector<CorpusPosition> corpora;  ///< In the `stream` order.
  MegatronPosition megatron;

  bool has_begun() const { return samples > 0 || !corpora.empty(); }

  bool operator==(const DataPosition&) const = default;
};

/// Passes the numbers of all cursors to `change`, in a fixed order, and stores what it leaves.
void change_cursors(DataPosition& position, const std::function<void(std::span<int64_t>)>& change);

/// No counter passes this.
inline constexpr int64_t kLargestPosition = kMaxCount;

/// The minimal form, for a Megatron run that consumed N samples, is {"order": "megatron", "seed":
/// S, "samples": N}, optionally with "planned_samples".
Json to_json(const DataPosition& position);

/// Refuses anything that to_json() could not have written, naming `source`.
DataPosition data_position_from_json(const Json& json, std::string_view source);

/// Copies the counters of `saved` into `position`, which must be at the start of its corpora. Saved
/// corpora that are no longer used are kept, in case they return. Returns messages that describe
/// what changed.
///
/// A corpus cannot continue if its content or its split has changed. For training data that is
/// refused; validation and test data start again.
std::vector<std::string> resume(DataPosition& position, const DataPosition& saved, Split split);

}  // namespace megalith
