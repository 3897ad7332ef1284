// The loss of knowledge distillation, as a part of linear_cross_entropy(). The teacher's logits are
// computed beside the student's, a chunk of tokens at a time.
#pragma once

#include "tape/context.h"

namespace megalith {

/// A teacher's output projection, with its input, and how the student learns from it.
struct TeacherHead {
  Tensor x;       ///< A row for each row that the student's head takes.
  Tensor weight;  ///< Split and padded like the student's.
  Tensor bias;    ///< Optional.
  float cap = 0;  ///< The soft cap, if it is not 0.

  LossTerm term;        ///< Gets KL(teacher || student) of each target.
  int64_t classes = 0;  ///< Both distributions are over the ids below this.
  float temperature = 1;
  float label_weight = 1;  ///< A factor on the gradient of the student's cross-entropy.
};

/// Some of the student's logits, on this rank's `ids`. The tensors have the same rows.
struct StudentChunk {
  Tensor logits;
  Extent ids;
  float cap = 0;
  Tensor labels;
  Tensor token_weights;  ///< Optional.
};

/// Writes each row's divergence from the teacher's logits of `x` to `losses`. In training, it
/// returns the term's gradient with respect to the student's logits before their cap.
Tensor divergence_from(Context& context, const TeacherHead& teacher, const Tensor& x,
                       const StudentChunk& student, const Tensor& losses);

}  // namespace megalith
