// The log-probabilities that a model gives to chosen tokens, for benchmark tasks.
#pragma once

#include <vector>

#include "ops/core/linear.h"

namespace megalith {

/// What a scoring pass is asked for, and this rank's part of the answer. The sum of the parts over
/// all ranks is the whole answer.
struct TargetScores {
  struct Target {
    int64_t id = 0;
    int64_t request = 0;  ///< The index of the results that it adds to.
    bool checks_greedy = false;
  };

  /// The labels of such a pass are indices into this, so one token can have several targets.
  std::vector<std::vector<Target>> targets;

  std::vector<double> log_probabilities;
  /// Positive if greedy decoding would not choose one of the targets that check for it.
  std::vector<double> misses;
};

/// Adds to the scores. The head runs only on the rows with a label, a chunk at a time and with fp32
/// logits. It waits for the device.
void score_targets(Context& context, const Tensor& x, const LinearWeights& head, float cap,
                   const Tensor& labels, TargetScores& scores);

}  // namespace megalith
