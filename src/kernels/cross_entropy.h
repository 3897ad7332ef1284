// Softmax, loss and gradient in one kernel.
#pragma once

#include "kernels/launch.h"

namespace megalith {

/// losses[t] = log(sum(exp(logits[t]))) - logits[t][labels[t]], or 0 where the label is negative.
/// Columns from `classes` on are padding, and never count. In a row with a label, an infinite or
/// NaN logit makes the loss and the gradient not finite.
///
/// With a `weight`, the logits are replaced by the gradient of weight * sum(losses), which is 0 for
/// padding and for rows without a label. Without one they are left undefined.
struct CrossEntropy {
  Tensor logits;  ///< [tokens, padded classes]
  int64_t classes = 0;
  Tensor labels;
  Tensor weight;  ///< Optional fp32 [1, 1].
  Tensor losses;  ///< fp32 [tokens, 1]

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
};

}  // namespace megalith
