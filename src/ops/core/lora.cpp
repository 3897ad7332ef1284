#include "ops/core/lora.h"

#include "kernels/copy.h"
#include "kernels/gemm.h"
#include "tape/value.h"

namespace megalith {
namespace {

int64_t lora_hidden_width(const LoraWeights& weights) {
  return std::ssize(weights.outputs) * weights.rank();
}

Tensor lora_a_of(const LoraWeights& weights) {
  return weights.a->value().row_range(0, lora_hidden_width(weights));
}

/// Calls `visit(its columns of hidden, its first output, its count of outputs)` for each pair.
template <class Visit>
void for_lora_pairs(const LoraWeights& weights, const Tensor& hidden, const Visit& visit) {
  int64_t column = 0;
  int64_t first = 0;
  for (const int64_t count : weights.outputs) {
    visit(hidden.column_range(column, weights.rank()), first, count);
    column += weights.rank();
    first += count;
  }
}

void apply_lora_scale(Device& device, const LoraWeights& weights, const Tensor& hidden) {
  if (weights.scale != 1)
    launch(device, Copy{.from = hidden, .to = {hidden}, .scale = weights.scale});
}

/// scale · x · transpose(A)
Tensor lora_hidden(Device& device, const LoraWeights& weights, const Tensor& a, const Tensor& x) {
  Tensor hidden = device.empty(x.type(), {x.rows(), a.rows()});
  launch(device, Gemm{.a = x, .b = a, .transpose_b = true, .c = {hidden}});
  apply_lora_scale(device, weights, hidden);
  return hidden;
}

}  // namespace

LoraForward::LoraForward(Device& device, const LoraWeights* weights)
    : device_(device), weights_(weights) {
  if (weights == nullptr) return;
  a_ = lora_a_of(*weights);
  b_ = weights->b->value();
}

void LoraForward::add_result(const Tensor& x, const Tensor& out) const {
  if (weights_ == nullptr) return;
  const Tensor hidden = lora_hidden(device_, *weights_, a_, x);
  for_lora_pairs(*weights_, hidden, [&](const Tensor& own, int64_t first, int64_t count) {
    launch(device_, Gemm{.a = own,
                         .b = b_.row_range(first, count),
                         .transpose_b = true,
                         .c = {out.column_range(first, count), Write::kAdd}});
  });
}

LoraBackward::LoraBackward(Device& device, const LoraWeights* weights, const Tensor& gradient)
    : device_(device), weights_(weights) {
  if (weights == nullptr) return;
  gradient_ = gradient;
  hidden_gradient_ = device.empty(gradient.type(), {gradient.rows(), lora_hidden_width(*weights)});
  for_lora_pairs(*weights, hidden_gradient_, [&](const Tensor& own, int64_t first, int64_t count) {
    launch(device, Gemm{.a = gradient.column_range(first, count),
                        .b = weights->b->value().row_range(first, count),
                        .c = {own}});
  });
  apply_lora_scale(device, *weights, hidden_gradient_);
}

void LoraBackward::add_input_gradient(const Tensor& x_gradient, int64_t first_row) const {
  if (weights_ == nullptr) return;
  launch(device_, Gemm{.a = hidden_gradient_.row_range(first_row, x_gradient.rows()),
                       .b = lora_a_of(*weights_),
                       .c = {x_gradient, Write::kAdd}});
}

void LoraBackward::add_weight_gradients(const Tensor& x) const {
  if (weights_ == nullptr) return;
  if (Destination sum = weights_->a->gradient(); sum.tensor) {
    if (const int64_t rows = hidden_gradient_.columns(); rows < sum.tensor.rows())
      sum = {zero_unless_adding(device_, sum).row_range(0, rows), Write::kAdd};
    launch(device_, Gemm{.a = hidden_gradient_, .transpose_a = true, .b = x, .c = sum});
  }
  const Destination sum = weights_->b->gradient();
  if (!sum.tensor) return;
  const Tensor hidden = lora_hidden(device_, *weights_, lora_a_of(*weights_), x);
  for_lora_pairs(*weights_, hidden, [&](const Tensor& own, int64_t first, int64_t count) {
    launch(device_, Gemm{.a = gradient_.column_range(first, count),
                         .transpose_a = true,
                         .b = own,
                         .c = {sum.tensor.row_range(first, count), sum.write}});
  });
}

}  // namespace megalith
