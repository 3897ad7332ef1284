// The loss of a saved model over every token of some token files.
#pragma once

#include <optional>

#include "data/data_settings.h"
#include "infer/saved_model.h"

namespace megalith {

struct ScoringSettings {
  std::vector<WeightedPath> paths;
  EodRules eod_rules;
  std::optional<int64_t> seq_length;        ///< By default that of training.
  std::optional<int64_t> micro_batch_size;  ///< By default enough to keep the device busy.
  DType type = DType::kF32;
  bool is_reproducible = false;  ///< The losses are summed exactly.
  Layout layout;
};

struct Score {
  double loss = 0;  ///< The mean over the targets, in nats.
  int64_t tokens = 0;
  int64_t seq_length = 0;
};

/// Refuses files of another tokenizer or with ids that the model lacks. Fails if the loss is not
/// finite. `tokenizer` may be null. All ranks call it, and get the same score.
Score score(World& world, Device& device, const SavedModel& saved, const Tokenizer* tokenizer,
            const ScoringSettings& settings);

}  // namespace megalith
