// The settings of the data pipeline: which files to read, and how to make samples from them.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/share.h"
#include "data/objectives/objective_settings.h"

namespace megalith {

enum class Split { kTrain, kValidation, kTest };

/// The three relative sizes, in the order of Split.
using SplitShares = std::array<double, 3>;

/// "training", "validation" or "test".
std::string_view name_of(Split split);

/// The sequences of one split, out of `count`. Splits are contiguous and may be empty.
Extent extent_of_split(const SplitShares& shares, Split split, int64_t count);

/// A part of a token file, in fractions of its sequences or documents.
struct FileRange {
  double start = 0;
  double end = 1;

  /// Ties round to even, as in Python.
  Extent of(int64_t count) const {
    const auto total = static_cast<double>(count);
    return Extent::between(std::llrint(start * total), std::llrint(end * total));
  }
};

struct WeightedPath {
  Path prefix;
  /// Given for all paths or for none; without weights each file counts by its tokens.
  std::optional<double> weight;
  /// The corpus that a data list assigns the file to. Set for all paths of a split or for none.
  std::string group;
  /// If set, the file's `range` belongs to this split, and DataSettings::split does not apply.
  std::optional<Split> split;
  FileRange range;
};

/// The effects of an end-of-document token among a sample's inputs.
struct EodRules {
  bool mask_loss = false;
  bool reset_positions = false;
  bool reset_attention = false;
};

enum class DataOrder { kStream, kMegatron };

/// Whether GPT's samples are slices of the joined documents, or whole documents and padding.
enum class Packing { kConcatenate, kBestFit };

/// Fill-in-the-middle.
struct FimSettings {
  double rate = 0;      ///< The chance that a document is rearranged.
  double spm_rate = 0;  ///< The chance that its suffix then comes first.
  // The ids of the markers.
  int64_t prefix = 0;
  int64_t middle = 0;
  int64_t suffix = 0;
};

/// What only the `megatron` order depends on.
struct MegatronSettings {
  std::array<int64_t, 3> planned_samples{};  ///< In the order of Split.
  std::optional<int64_t> training_epochs;
  bool shuffles_groups = false;
  bool blends_groups = false;
  /// Whether a resumed run may have other data, for which the order is made again.
  bool may_reorder = false;
};

struct DataSettings {
  std::vector<WeightedPath> paths;
  SplitShares split = {1, 0, 0};
  EodRules eod_rules;
  uint64_t seed = 0;
  int64_t seq_length = 0;
  int64_t vocabulary_size = 0;
  Objective objective = Objective::kNextToken;
  int64_t decoder_length = 0;  ///< For T5 and BART, whose encoder has `seq_length`.
  NoiseSettings noise;
  DataOrder order = DataOrder::kStream;
  MegatronSettings megatron;
  /// These three come from the run's tokenizer, if it has one.
  std::optional<int64_t> eod;
  std::optional<std::string> tokenizer_fingerprint;
  TokenRoles roles;
  Packing packing = Packing::kConcatenate;
  FimSettings fim;
  std::string tokenizer_owner = "this run";  ///< Whose fingerprint that is, for messages.
};

}  // namespace megalith
