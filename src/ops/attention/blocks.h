// Blockwise attention, for FPDT and context parallelism. A block is some of the queries with some
// of their keys.
//
// The blocks' results are merged in fp32 by their log-sum-exps. Given both merged results, the
// backward pass of a block gives its exact part of the gradients.
#pragma once

#include "kernels/attention.h"

namespace megalith::attention_blocks {

/// A copy of the keys and values, side by side.
Tensor pack_keys_values(Device& device, const AttentionOperands& operands);
Tensor keys_of(const Tensor& both);
Tensor values_of(const Tensor& both);

// Both return a new, contiguous fp32 tensor.
Tensor widened(Device& device, const Tensor& x);
Tensor zero_sums(Device& device, Shape shape);

/// Narrows every operand that has a row for each query.
AttentionOperands of_queries(AttentionOperands operands, const Extent& rows);

/// Runs the block, and merges its results into `out_sums` and `block.lse`.
void merge_block(Device& device, AttentionOperands block, const Tensor& out_sums);

/// Adds the queries' gradient to `q_sums`, and returns that of the keys and values, side by side.
Tensor block_backward(Device& device, const AttentionOperands& block, const Tensor& out_gradient,
                      const Tensor& q_sums, const Destination& bias_gradient = {});

}  // namespace megalith::attention_blocks
