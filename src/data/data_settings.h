// What to read, and how to make samples of it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "data/objectives/token_roles.h"
#include "data/order/split.h"

namespace megalith {

struct WeightedPath {
  Path prefix;
  /// Given for all paths or for none; without weights each file counts by its tokens.
  std::optional<double> weight;
  /// The corpus that a data list counts the file to. Given for all paths or for none.
  std::string group;
  /// The split that has all of the file, in place of a share by DataSettings::split.
  std::optional<Split> split;
};

/// The effects of an end-of-document token among a sample's inputs.
struct EodRules {
  bool mask_loss = false;
  bool reset_positions = false;
  bool reset_attention = false;
};

/// What a sample teaches: GPT's, BERT's, T5's and BART's task.
enum class Objective { kNextToken, kMaskedTokens, kSpans, kInfilling };

/// What BERT's sentence head learns: whether two segments were swapped, or whether the second comes
/// from another document.
enum class SentenceTask { kNone, kOrder, kNext };

/// What is hidden as one piece. MegaMolBART's spans have lengths in tokens, which may be 0.
enum class Masking { kSpan, kWholeWord, kToken, kMegaMolBart };

/// How the samples of BERT, T5 and BART are cut and damaged.
struct NoiseSettings {
  SentenceTask sentence_task = SentenceTask::kNone;
  Masking masking = Masking::kSpan;
  double mask_probability = 0.15;
  std::optional<int64_t> most_masked;
  double short_probability = 0.1;
  double delete_probability = 0;  ///< Of each of BART's masks.
  double mean_span = 3;           ///< MegaMolBART's.
};

enum class DataOrder { kStream, kMegatron };

/// What only the `megatron` order depends on.
struct MegatronSettings {
  std::array<int64_t, 3> planned_samples{};  ///< In the order of Split.
  std::optional<int64_t> training_epochs;
  bool shuffles_groups = false;
  bool blends_groups = false;
  /// Whether a resumed run may have other data, for which the order is made anew.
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
};

}  // namespace megalith
