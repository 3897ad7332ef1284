// Attention over packed sequences, in memory that is linear in their length.
//
// out = dropout(softmax(scale * q · k + bias)) · v within each segment. Query head i uses key/value
// head i / (heads / key_value_heads). The last query of a segment lines up with its last key, so
// the keys may reach further back than the queries: that is a key/value cache.
#pragma once

#include <memory>
#include <vector>

#include "kernels/dropout.h"
#include "kernels/launch.h"

namespace megalith {

/// Token ranges that follow each other and cover all the rows. None is empty.
struct Segments {
  Tensor offsets;  ///< int64 [count + 1, 1]
  std::shared_ptr<const std::vector<int64_t>> host_offsets;
  int64_t longest = 0;  ///< In tokens.

  static Segments upload(Device& device, std::vector<int64_t> offsets);

  int64_t count() const { return offsets.rows() - 1; }
};

/// Which keys of its segment a query sees.
struct AttentionMask {
  bool is_causal = true;  ///< Otherwise it sees all, and there may be more queries than keys.
  int64_t window = 0;     ///< With causality: only so many, its own the last. 0 for no limit.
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
  /// The origins are the queries'. With causality the keys must be the same tokens, and have the
  /// same places; without it a key's place is counted from the start of its segment, which
  /// has `first_key_position`.
  DropoutMask dropout;
  /// Optional: fp32 [2 * reach + 1, heads], which may have a stride. A score's bias is in row
  /// reach + clamp(key's place - query's place, -reach, reach).
  Tensor relative_bias;
  Tensor out;  ///< [queries, heads * head_size]
  Tensor lse;  ///< fp32 [queries, heads]: the logarithm of each softmax's denominator.
  int64_t first_key_position = 0;

  int64_t heads() const { return q.columns() / head_size; }
  int64_t key_value_heads() const { return k.columns() / head_size; }
  void check() const;
};

/// Writes out and lse.
struct Attention {
  AttentionOperands operands;

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

/// Overwrites the gradients of q, k and v. All gradients but out's may have strides. With
/// causality, queries and keys are the same tokens.
struct AttentionBackward {
  AttentionOperands operands;
  Tensor out_gradient;
  Tensor q_gradient;
  Tensor k_gradient;
  Tensor v_gradient;
  Destination bias_gradient;  ///< Optional; like the distance bias.

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

/// Merges the attention of the same queries over two sets of keys.
/// In place, for each query and head, with l and m the two log sums:
/// l' = log(exp l + exp m), and out' = exp(l - l') * out + exp(m - l') * other_out.
struct MergeAttention {
  Tensor out;  ///< fp32 [queries, heads * head_size]
  Tensor lse;  ///< fp32 [queries, heads], finite.
  Tensor other_out;
  Tensor other_lse;

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

}  // namespace megalith
