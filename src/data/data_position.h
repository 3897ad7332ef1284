// Where a sample stream stands: the counters that a checkpoint keeps.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "data/token_file.h"

namespace megalith {

/// A place in the endless text of one corpus; corpus_stream.h explains the terms.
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
  Interval sequences;
  /// Its part of the blend: 0 for a corpus that an earlier part of the run used.
  double share = 0;
  /// The samples that it has given since the blend last changed.
  int64_t draws = 0;
  CorpusCursor cursor;

  bool operator==(const CorpusPosition&) const = default;
};

/// The default value is the start of any stream.
struct DataPosition {
  uint64_t seed = 0;
  int64_t samples = 0;
  std::vector<CorpusPosition> corpora;

  bool operator==(const DataPosition&) const = default;
};

/// No counter passes this, which leaves room for sums.
inline constexpr int64_t kLargestPosition = int64_t{1} << 61;

Json to_json(const DataPosition& position);

/// Refuses anything that to_json() could not have written, naming `source`.
DataPosition data_position_from_json(const Json& json, std::string_view source);

}  // namespace megalith
