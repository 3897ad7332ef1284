// A router's decisions. `choices` is int64 [tokens, top_k]: each token's experts, the best first.
// Logits, probabilities, gates and their gradients are fp32, and counts are fp64 [1, experts].
#pragma once

#include "base/random.h"
#include "kernels/launch.h"

namespace megalith {

/// In place of an expert or a row: the token is filling, or its expert was full.
inline constexpr int64_t kDropped = -1;

/// Random numbers that depend on the stream, the token's sample and its place in that alone.
struct TokenRandomness {
  RandomStream stream;
  Tensor origins;  ///< As in DropoutMask.
};

/// The softmax of each token's logits, and the experts of the largest; of equal ones, the first.
struct RouterTopK {
  Tensor logits;            ///< [tokens, experts]
  int64_t real_tokens = 0;  ///< Those from here on get zeros, and choose nobody.
  TokenRandomness noise;    ///< Optional: Gumbel noise is added for every choice but the first.
  Tensor probabilities;
  Tensor choices;

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

/// How often each expert is chosen.
struct CountTokensPerExpert {
  Tensor choices;  ///< May have a stride.
  Destination counts;

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

/// Leaves each expert at most `capacity` choices, as DeepSpeed does. With one choice for each token
/// they are a random subset. With two, first choices go before second ones, then earlier places in
/// a sample before later ones, and then earlier samples.
struct DropOverCapacity {
  Tensor choices;  ///< Changed in place.
  TokenRandomness draws;
  int64_t experts = 0;
  int64_t capacity = 0;

  int64_t workspace_bytes() const;
  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

/// What the gates and the balance loss are made from.
struct GateOperands {
  Tensor probabilities;
  Tensor choices;
  bool normalises = false;  ///< Whether a token's gates are divided by their sum.

  /// Optional. A token's term of the balance loss is the factor times Σ count · probability.
  Tensor counts;
  float balance_factor = 0;

  bool fits(const Tensor& gates) const;
};

/// A gate is the probability of the chosen expert, or 0 for a dropped choice.
struct RouterGates {
  GateOperands operands;
  Tensor gates;          ///< [tokens, top_k]
  Tensor balance_terms;  ///< [tokens, 1], if there are counts.

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

/// From the gates and the balance loss back through the softmax.
struct RouterBackward {
  GateOperands operands;
  Tensor gate_gradient;
  Tensor balance_weight;  ///< [1, 1], if there are counts: the gradient of every balance term.
  Tensor logit_gradient;

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

}  // namespace megalith
