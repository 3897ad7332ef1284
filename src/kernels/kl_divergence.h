// The Kullback-Leibler divergence KL(teacher || student) between the softmaxes of two rows of
// logits at a temperature, and its gradient. Each rank first summarises its own classes, and the
// summaries of all ranks then stand for the whole rows.
#pragma once

#include <cfloat>
#include <cmath>

#include "base/host_device.h"
#include "kernels/launch.h"

namespace megalith {

/// What a token's divergence needs from a range of its classes. Below, t and s are the teacher's
/// and the student's logits less their largest, over the temperature.
struct DivergenceSummary {
  float teacher_largest = -FLT_MAX;
  float student_largest = -FLT_MAX;
  float teacher_sum = 0;  ///< Of exp(t). It is 0 only for an empty range.
  float student_sum = 0;  ///< Of exp(s).
  float difference = 0;   ///< The sum of exp(t) * (t - s).

  MEGALITH_HOST_DEVICE float divergence() const {
    return difference / teacher_sum + logf(student_sum / teacher_sum);
  }

  /// The summary of all `count` parts, which lie `stride` apart.
  MEGALITH_HOST_DEVICE static DivergenceSummary merge(const DivergenceSummary* parts, int64_t count,
                                                      int64_t stride, float inverse_temperature) {
    DivergenceSummary whole;
    for (int64_t i = 0; i < count; ++i) {
      whole.teacher_largest = fmaxf(whole.teacher_largest, parts[i * stride].teacher_largest);
      whole.student_largest = fmaxf(whole.student_largest, parts[i * stride].student_largest);
    }
    for (int64_t i = 0; i < count; ++i) {
      const DivergenceSummary& part = parts[i * stride];
      if (part.teacher_sum == 0) continue;
      const float t = (part.teacher_largest - whole.teacher_largest) * inverse_temperature;
      const float s = (part.student_largest - whole.student_largest) * inverse_temperature;
      whole.teacher_sum += expf(t) * part.teacher_sum;
      whole.student_sum += expf(s) * part.student_sum;
      whole.difference += expf(t) * (part.difference + part.teacher_sum * (t - s));
    }
    return whole;
  }
};

/// The operands of both kernels.
struct PairedLogits {
  Tensor teacher;       ///< [tokens, padded classes]
  Tensor student;       ///< Likewise.
  int64_t classes = 0;  ///< Later columns are padding, and are ignored. It may be 0.
  Tensor labels;        ///< Tokens whose label is negative are ignored too.
  float temperature = 1;
};

/// Writes each token's DivergenceSummary.
struct SummariseDivergence {
  static constexpr int64_t kColumns = sizeof(DivergenceSummary) / sizeof(float);

  PairedLogits logits;
  Tensor summary;  ///< fp32 [tokens, kColumns]

  MEGALITH_KERNEL;
};

/// Writes each token's divergence over all ranks' classes, with the same bits on every rank.
///
/// With a `weight`, the teacher's logits are replaced by the gradient of weight * sum(losses) with
/// respect to the student's. Losses and gradients are 0 for whatever is ignored.
struct KlDivergence {
  PairedLogits logits;
  Tensor summaries;      ///< fp32 [ranks * tokens, kColumns], one rank after another.
  Tensor weight;         ///< Optional fp32 [1, 1].
  Tensor losses;         ///< fp32 [tokens, 1]
  Tensor token_weights;  ///< Optional, like `losses`: factors on the losses and gradients.
  float cap = 0;         ///< Of the student's logits, as in CrossEntropy.

  MEGALITH_KERNEL;
};

}  // namespace megalith
