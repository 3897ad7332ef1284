// What to read, and how to make samples of it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "data/split.h"

namespace megalith {

struct WeightedPath {
  Path prefix;
  /// Given for all paths or for none; without weights each file counts by its tokens.
  std::optional<double> weight;
};

/// The effects of an end-of-document token among a sample's inputs.
struct EodRules {
  bool mask_loss = false;
  bool reset_positions = false;
  bool reset_attention = false;
};

/// What a sample teaches: GPT's, BERT's, T5's and BART's task.
enum class Objective { kNextToken, kMaskedTokens, kSpans, kInfilling };

struct DataSettings {
  std::vector<WeightedPath> paths;
  SplitShares split = {1, 0, 0};
  EodRules eod_rules;
  uint64_t seed = 0;
  int64_t seq_length = 0;
  int64_t vocabulary_size = 0;
  Objective objective = Objective::kNextToken;
  int64_t decoder_length = 0;  ///< For T5 and BART, whose encoder has `seq_length`.
  /// These two come from the run's tokenizer, if it has one.
  std::optional<int64_t> eod;
  std::optional<std::string> tokenizer_fingerprint;
};

}  // namespace megalith
