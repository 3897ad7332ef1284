#include "ops/attention/blocks.h"

#include <utility>

#include "kernels/copy.h"

namespace megalith::attention_blocks {

Tensor pack_keys_values(Device& device, const AttentionOperands& operands) {
  Tensor both = device.empty(operands.k.type(), {operands.k.rows(), 2 * operands.k.columns()});
  launch(device, Copy{.from = operands.k, .to = {keys_of(both)}});
  launch(device, Copy{.from = operands.v, .to = {values_of(both)}});
  return both;
}

Tensor keys_of(const Tensor& both) { return both.column_range(0, both.columns() / 2); }

Tensor values_of(const Tensor& both) {
  return both.column_range(both.columns() / 2, both.columns() / 2);
}

Tensor widened(Device& device, const Tensor& x) {
  Tensor wide = device.empty(DType::kF32, x.shape());
  launch(device, Copy{.from = x, .to = {wide}});
  return wide;
}

Tensor zero_sums(Device& device, Shape shape) {
  Tensor sums = device.empty(DType::kF32, shape);
  launch(device, Fill{.out = sums});
  return sums;
}

AttentionOperands of_queries(AttentionOperands operands, const Extent& rows) {
  for (Tensor* by_query : {&operands.q, &operands.out, &operands.lse, &operands.dropout.origins,
                           &operands.largest_scores}) {
    if (*by_query) *by_query = by_query->row_range(rows.first, rows.count);
  }
  return operands;
}

void merge_block(Device& device, AttentionOperands block, const Tensor& out_sums) {
  const Tensor lse = std::exchange(block.lse, device.empty_like(block.lse));
  block.out = device.empty_like(block.out);
  launch(device, Attention{block});
  launch(device, MergeAttention{out_sums, lse, widened(device, block.out), block.lse});
}

Tensor block_backward(Device& device, const AttentionOperands& block, const Tensor& out_gradient,
                      const Tensor& q_sums, const Destination& bias_gradient) {
  const Tensor q_terms = device.empty_like(block.q);
  Tensor terms = device.empty(block.k.type(), {block.k.rows(), 2 * block.k.columns()});
  launch(device, AttentionBackward{block, out_gradient, q_terms, keys_of(terms), values_of(terms),
                                   bias_gradient});
  launch(device, Copy{.from = q_terms, .to = {q_sums, Write::kAdd}});
  return terms;
}

}  // namespace megalith::attention_blocks
