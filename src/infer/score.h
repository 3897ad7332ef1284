// The loss of a saved model over every token of some token files, and its scores on tasks.
#pragma once

#include <optional>

#include "data/data_settings.h"
#include "infer/saved_model.h"
#include "infer/task.h"
#include "monitor/records.h"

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

/// By default, a checkpoint's sequences are limited to its training length, as with --eval-tasks,
/// and those of a Hugging Face model to its positions, as in lm-eval.
std::vector<BenchmarkTask> read_tasks(World& world, std::span<const std::string> paths,
                                      const SavedModel& saved, const Tokenizer* tokenizer,
                                      const ScoringSettings& settings);

/// Fails if a log-probability is not finite. All ranks call it, and get the same scores.
std::vector<TaskRecord> score_tasks(World& world, Device& device, const SavedModel& saved,
                                    std::span<const BenchmarkTask> tasks,
                                    const ScoringSettings& settings);

}  // namespace megalith
