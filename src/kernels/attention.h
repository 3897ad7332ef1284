// Attention over packed sequences, in memory linear in their length, as in FlashAttention.
//
// out = dropout(softmax(scale * q · k + bias)) · v within each segment. Query head i uses key/value
// head i / (heads / key_value_heads). The last query of a segment is aligned with its last key, so
// there may be more keys than queries, as with a KV cache. The softmax's inputs are called scores
// or logits, and may be soft-capped.
#pragma once

#include <cmath>

#include "base/host_device.h"
#include "kernels/dropout.h"
#include "kernels/launch.h"
#include "kernels/segments.h"

namespace megalith {

/// Which keys of its segment a query attends to.
struct AttentionMask {
  bool is_causal = true;  ///< If not, there may be more queries than keys.
  /// A sliding window, including the own key; 0 for none. Without a causal mask it hides only
  /// earlier keys, as in a block below the diagonal. There must then be one segment, whose first
  /// query sees its first key.
  int64_t window = 0;
};

/// ALiBi: the bias is minus the head's slope times the distance between the query and the key.
struct Alibi {
  int64_t heads = 0;       ///< In the whole model, since the slopes depend on it; 0 for no ALiBi.
  int64_t first_head = 0;  ///< The model's index of the operands' first head.
  int64_t gap = 0;         ///< By how many positions the last query follows the last key.

  MEGALITH_HOST_DEVICE explicit operator bool() const { return heads > 0; }

  /// The first n heads, for the largest power of two n, have 2^(-8 / n) and its powers. The others
  /// have the slopes halfway between those.
  MEGALITH_HOST_DEVICE float slope(int64_t own_head) const {
    int64_t n = 1;
    while (2 * n <= heads) n *= 2;
    const int64_t head = first_head + own_head;
    const int64_t half_steps = head < n ? 2 * (head + 1) : 2 * (head - n) + 1;
    return exp2f(-4 * static_cast<float>(half_steps) / static_cast<float>(n));
  }

  /// `lead` is the query's position minus the key's, if the last of each were aligned.
  MEGALITH_HOST_DEVICE float distance(int64_t lead) const {
    return fabsf(static_cast<float>(lead + gap));
  }
};

/// What the two passes share. q, k and v may have strides.
struct AttentionOperands {
  Tensor q;  ///< [queries, heads * head_size]
  Tensor k;  ///< [keys, key_value_heads * head_size]
  Tensor v;  ///< As k.
  int64_t head_size = 0;
  AttentionMask mask;
  float scale = 0;  ///< The factor on q · k.
  Segments query_segments;
  Segments key_segments;
  /// The origins are the queries'. With a causal mask, the keys must be the same tokens at the same
  /// positions. Without one, the keys of a segment start at `first_key_position`.
  DropoutMask dropout;
  /// Optional relative position bias: fp32 [2 * reach + 1, heads], which may have a stride. A
  /// score's bias is in row reach + clamp(key position - query position, -reach, reach).
  Tensor relative_bias;
  Tensor out;  ///< [queries, heads * head_size]
  Tensor lse;  ///< fp32 [queries, heads]: the log-sum-exp of each softmax.
  int64_t first_key_position = 0;
  Alibi alibi;    ///< In place of a relative bias.
  float cap = 0;  ///< If not 0, each score is soft-capped after its bias has been added.
  /// Optional, like lse. The forward pass raises each element to the largest score of that softmax.
  /// The backward pass does not read it, but needs it to choose the same library.
  Tensor largest_scores;
  /// Whether k and v are a KV cache, even one that holds only the queries' own tokens. A GPU's
  /// library would compile a plan for each length of prompt, so our own kernel runs instead.
  bool reads_cache = false;

  bool has_bias() const { return relative_bias || alibi; }
  int64_t heads() const { return q.columns() / head_size; }
  int64_t key_value_heads() const { return k.columns() / head_size; }
  void check() const;
};

/// Writes out and lse.
struct Attention {
  AttentionOperands operands;

  MEGALITH_KERNEL;
};

/// Overwrites the gradients of q, k and v. All gradients but out's may have strides. With a causal
/// mask, the queries and keys must be the same tokens.
struct AttentionBackward {
  AttentionOperands operands;
  Tensor out_gradient;
  Tensor q_gradient;
  Tensor k_gradient;
  Tensor v_gradient;
  Destination bias_gradient;  ///< Optional; shaped like the relative bias.

  MEGALITH_KERNEL;
};

/// The workspace that the kernels take on this CPU, for dry runs.
int64_t workspace_bytes(const CpuDevice& device, const Attention& call);
int64_t workspace_bytes(const CpuDevice& device, const AttentionBackward& call);

/// Merges the attention of the same queries over two sets of keys, in place. With l and m the two
/// log-sum-exps of a query and head:
/// l' = log(exp l + exp m), and out' = exp(l - l') * out + exp(m - l') * other_out.
struct MergeAttention {
  Tensor out;  ///< fp32 [queries, heads * head_size]
  Tensor lse;  ///< fp32 [queries, heads], finite.
  Tensor other_out;
  Tensor other_lse;

  MEGALITH_KERNEL;
};

}  // namespace megalith
