// Cross-entropy losses: over a vocabulary, fused with the output projection, and over a few
// classes.
#pragma once

#include "ops/core/linear.h"
#include "ops/loss/distillation.h"

namespace megalith {

/// What a loss is asked for. Each tensor has a row for every token of the tensor-parallel group.
struct Targets {
  Tensor labels;              ///< int64; kNoLabel where a token has no target.
  Tensor weights;             ///< Optional fp32: the factor on each token's loss and gradient.
  Tensor log_probabilities;   ///< Optional fp32 output: that of each label, or 0 without one.
  int64_t selected_from = 0;  ///< The batch's tokens, if these are only some of them (select.h).
};

/// What else a head does with its logits.
struct LogitOptions {
  float cap = 0;    ///< The soft cap, if it is not 0.
  LossTerm z_loss;  ///< Optional: gets the square of each target's log-sum-exp.
  const TeacherHead* teacher = nullptr;  ///< Optional: for knowledge distillation.
};

/// Adds the cross-entropy of head(x) to `term`. The head is split by vocabulary like a word
/// embedding, and its padding takes no part. The GEMM, the loss and their gradients run on a chunk
/// of tokens at a time, so the logits of a whole batch never exist.
void linear_cross_entropy(Context& context, const Value& x, const LinearWeights& head,
                          const Targets& targets, const LossTerm& term,
                          const LogitOptions& options = {});

/// For a few classes, all of which every rank has. The labels are as select.h gives them.
void cross_entropy(Context& context, const Value& logits, const Tensor& labels,
                   const LossTerm& term);

}  // namespace megalith
