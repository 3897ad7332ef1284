// Fused cross-entropy: softmax, loss and gradient in one kernel. With a vocabulary-parallel head,
// each rank first summarises its logits, and the other ranks' summaries replace the logits it
// lacks.
#pragma once

#include <cfloat>
#include <cmath>

#include "base/host_device.h"
#include "kernels/launch.h"

namespace megalith {

/// What a token's loss needs from a range of its logits.
struct LogitSummary {
  float largest = -FLT_MAX;
  float sum = 0;          ///< Of exp(logit - largest).
  float label_logit = 0;  ///< 0 if the label is not among these classes.

  MEGALITH_HOST_DEVICE float loss() const { return logf(sum) + (largest - label_logit); }
  MEGALITH_HOST_DEVICE float log_sum_exp() const { return logf(sum) + largest; }
  MEGALITH_HOST_DEVICE float z_loss() const { return log_sum_exp() * log_sum_exp(); }

  /// The summary of all `count` parts, which lie `stride` apart.
  MEGALITH_HOST_DEVICE static LogitSummary merge(const LogitSummary* parts, int64_t count,
                                                 int64_t stride) {
    LogitSummary whole;
    for (int64_t i = 0; i < count; ++i) {
      whole.largest = fmaxf(whole.largest, parts[i * stride].largest);
    }
    for (int64_t i = 0; i < count; ++i) {
      const LogitSummary& part = parts[i * stride];
      whole.sum = fmaf(part.sum, expf(part.largest - whole.largest), whole.sum);
      whole.label_logit += part.label_logit;
    }
    return whole;
  }
};

/// Writes each token's LogitSummary. A token without a label gets the empty summary.
struct SummariseLogits {
  static constexpr int64_t kColumns = sizeof(LogitSummary) / sizeof(float);

  Tensor logits;            ///< [tokens, padded classes]
  int64_t classes = 0;      ///< 0 on a rank that holds nothing but padding.
  int64_t first_class = 0;  ///< The label of column 0.
  Tensor labels;
  Tensor summary;  ///< fp32 [tokens, kColumns]

  MEGALITH_KERNEL;
};

/// losses[t] = log(sum(exp(logits[t]))) - logits[t][labels[t]], or 0 where the label is negative.
/// Columns from `classes` on are padding, and never count. In a row with a label, an infinite or
/// NaN logit makes the loss and the gradient not finite.
///
/// With a `weight`, the logits are replaced by the gradient of weight * sum(losses), which is 0 for
/// padding and for rows without a label. Without one they are left undefined.
///
/// With `summaries`, the losses are those of all ranks' classes, with the same bits on every rank,
/// and the gradient is this rank's part.
struct CrossEntropy {
  Tensor logits;  ///< [tokens, padded classes]
  int64_t classes = 0;
  Tensor labels;
  Tensor weight;  ///< Optional fp32 [1, 1].
  Tensor losses;  ///< fp32 [tokens, 1]
  int64_t first_class = 0;
  Tensor summaries;          ///< Optional fp32 [ranks * tokens, kColumns], one rank after another.
  Tensor token_weights;      ///< Optional fp32 [tokens, 1]: factors on the losses and gradients.
  Tensor log_probabilities;  ///< Optional output like `losses`: their unweighted negatives.
  Tensor z_losses;           ///< Optional output like `losses`: the squares of the log-sum-exps.
  Tensor z_weight;  ///< Optional, like `weight`: the gradient includes z_weight * sum(z_losses).
  float cap = 0;  ///< If SoftCap gave the logits: its cap. The gradient is then that of its input.

  MEGALITH_KERNEL;
};

}  // namespace megalith
