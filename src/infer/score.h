// The loss of a saved model over every token of some token files, and its scores on tasks.
#pragma once

#include <optional>

#include "data/data_settings.h"
#include "infer/saved_model.h"
#include "infer/task.h"
#include "monitor/records.h"

namespace megalith {

/// Enough to keep a device busy.
inline constexpr int64_t kTokensPerBatch = 4096;

/// Run at a time, so that a pipeline spends little of it filling and draining.
inline constexpr int64_t kBatchesPerStage = 16;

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

/// LongRoPE has other frequencies for a long sequence, which therefore needs a model of its own.
inline bool needs_long_rope(const ModelConfig& model, int64_t positions) {
  const LongRopeScaling& longrope = model.attention.rotary.longrope;
  return longrope.any() && positions > longrope.original_positions;
}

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
