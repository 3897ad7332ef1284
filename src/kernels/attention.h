// Causal attention over packed sequences, in memory that is linear in their length.
//
// out = dropout(softmax(q · k / sqrt(head_size))) · v within each segment. Query head i uses
// key/value head i / (heads / key_value_heads). The last query of a segment lines up with its last
// key, so the keys may reach further back than the queries: that is a key/value cache.
#pragma once

#include "kernels/dropout.h"
#include "kernels/launch.h"

namespace megalith {

/// Token ranges that follow each other and cover all the rows. None is empty.
struct Segments {
  Tensor offsets;       ///< int64 [count + 1, 1]
  int64_t longest = 0;  ///< In tokens.

  int64_t count() const { return offsets.rows() - 1; }
};

/// What the two passes share. q, k and v may have strides.
struct AttentionOperands {
  Tensor q;  ///< [queries, heads * head_size]
  Tensor k;  ///< [keys, key_value_heads * head_size]
  Tensor v;  ///< As k.
  int64_t head_size = 0;
  Segments query_segments;
  Segments key_segments;
  DropoutMask dropout;  ///< Only where queries and keys are the same tokens.
  Tensor out;           ///< [queries, heads * head_size]
  Tensor log_sums;      ///< fp32 [queries, heads]: the logarithm of each softmax's denominator.

  int64_t heads() const { return q.columns() / head_size; }
  int64_t key_value_heads() const { return k.columns() / head_size; }
  void check() const;
};

/// Writes out and log_sums.
struct Attention {
  AttentionOperands operands;

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

/// Overwrites the three gradients, which may have strides. Queries and keys are the same tokens.
struct AttentionBackward {
  AttentionOperands operands;
  Tensor out_gradient;
  Tensor q_gradient;
  Tensor k_gradient;
  Tensor v_gradient;

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

}  // namespace megalith
