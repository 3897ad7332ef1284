// The gated delta rule (Yang et al., 2024): linear attention in which each value head keeps a state
// S [key_size, value_size], which is zero at the start of a segment. For each token,
//
//   q and k are divided by sqrt(|x|² + 1e-6), and q also by sqrt(key_size)
//   beta = sigmoid(b), alpha = exp(-exp(log_rate) * softplus(a + step_bias))
//   S = alpha * S;  S += kᵀ · beta * (v - k · S);  out = q · S
//
// Every device computes it with the GEMMs of kernels/delta_chunks.h.
#pragma once

#include "base/host_device.h"
#include "kernels/launch.h"
#include "kernels/segments.h"

namespace megalith {

/// The tokens that are processed together.
inline constexpr int kDeltaChunk = 64;

/// A group of neighbouring value heads shares the query and the key of one key head.
struct DeltaHeads {
  int64_t keys = 0;
  int64_t values = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;

  MEGALITH_HOST_DEVICE int64_t group() const { return values / keys; }
  MEGALITH_HOST_DEVICE int64_t group_width() const { return 2 * key_size + group() * value_size; }
  int64_t qkv_width() const { return keys * group_width(); }
  int64_t value_width() const { return values * value_size; }

  /// The heads that each of `ranks` ranks holds.
  DeltaHeads split(int64_t ranks) const {
    return {keys / ranks, values / ranks, key_size, value_size};
  }

  /// The states of all value heads, stacked by rows.
  Shape state_shape() const { return {values * key_size, value_size}; }

  /// The states that the backward pass keeps between chunks, for one head of each group at a time.
  Shape chunk_states_shape(int64_t tokens) const {
    return {(tokens / kDeltaChunk + 1) * keys * key_size, value_size};
  }
};

/// What the two passes share.
struct DeltaRuleOperands {
  DeltaHeads heads;
  Segments segments;
  Tensor qkv;            ///< [tokens, qkv_width]: for each key head q, k, and v of its group.
  Tensor gates;          ///< [tokens, 2 * values]: b and a of each value head.
  Tensor log_rates;      ///< [1, values]
  Tensor step_biases;    ///< [1, values]
  Tensor initial_state;  ///< Optional fp32: where the first segment starts.

  void check() const;
};

struct DeltaRule {
  DeltaRuleOperands operands;
  Tensor out;          ///< [tokens, value_width]
  Tensor final_state;  ///< Optional fp32: where the last segment ends.

  MEGALITH_KERNEL;
};

/// Computes the states again, and overwrites the gradients. Those of q and k are rounded after each
/// head of a group.
struct DeltaRuleBackward {
  DeltaRuleOperands operands;
  Tensor out_gradient;
  Tensor final_state_gradient;  ///< Optional.
  Tensor chunk_states;          ///< fp32 scratch.
  Tensor qkv_gradient;
  Tensor gates_gradient;
  /// fp32 [tokens, 2 * values]. The sums of its columns are the gradients of the log rates, and
  /// then those of the step biases.
  Tensor decay_terms;
  Tensor initial_state_gradient;  ///< If there is an initial state.

  MEGALITH_KERNEL;
};

}  // namespace megalith
