// The MoE router. `choices` is int64 [tokens, top_k]: each token's experts, the best first. Logits,
// probabilities, gates and their gradients are fp32, and counts are fp64 [1, experts].
#pragma once

#include "base/random.h"
#include "kernels/launch.h"

namespace megalith {

/// Replaces an expert or a row if the token is padding or its expert was over capacity.
inline constexpr int64_t kDropped = -1;

/// Random numbers that depend only on the stream, the token's sample and its position in it.
struct TokenRandomness {
  RandomStream stream;
  Tensor origins;  ///< As in DropoutMask.
};

/// What turns a token's logits into its probabilities.
enum class ScoreFunction { kSoftmax, kSigmoid };

/// With several groups of consecutive experts, a token chooses only within its `top_groups` best.
/// A group's score is the sum of its two best experts'.
struct RouterChoice {
  static constexpr int64_t kMaxGroups = 64;

  ScoreFunction score = ScoreFunction::kSoftmax;
  int64_t groups = 1;
  int64_t top_groups = 1;
};

/// Each token's probabilities, and its top-k experts. Ties go to the lower index.
struct RouterTopK {
  Tensor logits;            ///< [tokens, experts]
  int64_t real_tokens = 0;  ///< Later tokens are padding: they get zeros and no experts.
  TokenRandomness noise;    ///< Optional: Gumbel noise is added for every choice but the first.
  Tensor probabilities;
  Tensor choices;
  RouterChoice rule;
  Tensor bias;  ///< Optional fp32 [1, experts]: added to the probabilities, but only for choosing.

  /// Whether the choices are simply those with the largest logits.
  bool is_plain() const { return !bias && rule.groups == 1; }

  MEGALITH_KERNEL;
};

/// The router's z-loss: for each real token, the factor times its logits' squared log-sum-exp.
struct RouterZLoss {
  Tensor logits;
  int64_t real_tokens = 0;
  float factor = 0;
  Tensor terms;  ///< [tokens, 1]

  // Both, or neither.
  Tensor weight;  ///< [1, 1]: the gradient of every term.
  Tensor logit_gradient;

  MEGALITH_KERNEL;
};

/// How often each expert is chosen.
struct CountTokensPerExpert {
  Tensor choices;  ///< May have a stride.
  Destination counts;

  MEGALITH_KERNEL;
};

/// Limits each expert to `capacity` choices, as DeepSpeed does. With top-1 routing it keeps a
/// random subset. With top-2 it prefers first choices, then earlier positions in a sample, and then
/// samples with lower numbers. The tokens may be in any order.
struct DropOverCapacity {
  Tensor choices;  ///< Changed in place.
  TokenRandomness draws;
  int64_t experts = 0;
  int64_t capacity = 0;

  int64_t workspace_bytes() const;
  MEGALITH_KERNEL;
};

/// The inputs of the gates and of the auxiliary load-balancing loss.
struct GateOperands {
  Tensor probabilities;
  Tensor choices;
  bool normalises = false;  ///< Whether a token's gates are divided by their sum.

  /// Optional. A token's term of the balance loss is the factor times Σ count · probability,
  /// for which sigmoids are first divided by their sum over all experts.
  Tensor counts;
  float balance_factor = 0;

  ScoreFunction score = ScoreFunction::kSoftmax;
  float scale = 1;  ///< Of every gate, after the division.

  bool fits(const Tensor& gates) const;
};

/// A gate is the probability of the chosen expert, or 0 for a dropped choice.
struct RouterGates {
  GateOperands operands;
  Tensor gates;          ///< [tokens, top_k]
  Tensor balance_terms;  ///< [tokens, 1], if there are counts.

  MEGALITH_KERNEL;
};

/// The backward pass of the gates, the load-balancing loss and the score function.
struct RouterBackward {
  GateOperands operands;
  Tensor gate_gradient;
  Tensor balance_weight;  ///< [1, 1], if there are counts: the gradient of every balance term.
  Tensor logit_gradient;

  MEGALITH_KERNEL;
};

}  // namespace megalith
