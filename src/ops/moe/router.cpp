#include "ops/moe/router.h"

#include <algorithm>
#include <cmath>

#include "kernels/copy.h"
#include "kernels/gemm.h"
#include "kernels/route.h"
#include "kernels/sum.h"
#include "ops/parallel/tensor_parallel.h"

namespace megalith {
namespace {

Tensor converted(Device& device, const Tensor& x, DType type) {
  if (!x || x.type() == type) return x;
  Tensor out = device.empty(type, x.shape());
  launch(device, Copy{.from = x, .to = {out}});
  return out;
}

Tensor router_logits(Device& device, const Tensor& x, const LinearWeights& weights) {
  const Tensor weight = weights.weight->value();
  Tensor logits = device.empty(DType::kF32, {x.rows(), weight.rows()});
  const Tensor bias = converted(device, value_of(weights.bias), DType::kF32);
  launch(device, Gemm{.a = x, .b = weight, .transpose_b = true, .c = {logits}, .bias = bias});
  return logits;
}

/// In fp32, so that it is rounded up where DeepSpeed's is.
std::optional<int64_t> capacity_of(const Context& context, const RouterWeights& router,
                                   int64_t tokens, int64_t experts) {
  if (!router.capacity || context.is_generating()) return std::nullopt;
  const auto& [training, evaluation, minimum] = *router.capacity;
  const double factor =
      (context.is_training() ? training : evaluation) * static_cast<double>(router.top_k);
  const float even = static_cast<float>(tokens) / static_cast<float>(experts);
  const float wanted = std::max(std::ceil(even * static_cast<float>(factor)), 1.0F);
  if (wanted >= static_cast<float>(tokens)) return tokens;
  return std::min(std::max(static_cast<int64_t>(wanted), minimum), tokens);
}

/// Every tensor-parallel rank routes the same tokens, so only rank 0 counts them.
bool balances_here(const Context& context, const RouterWeights& router) {
  return router.balance && on_first_rank(context, context.loss(kBalanceLoss).sum);
}

void count_for_balance(Device& device, const Batch& batch, const Tensor& all_choices,
                       const ExpertBalance& balance, GateOperands& operands) {
  const int64_t experts = operands.probabilities.columns();
  operands.counts = device.empty(DType::kF64, {1, experts});
  launch(device,
         CountTokensPerExpert{all_choices.column_range(0, balance.choices), {operands.counts}});
  const auto tokens = static_cast<double>(batch.real_tokens);
  operands.balance_factor =
      static_cast<float>(balance.weight * static_cast<double>(batch.samples * experts) /
                         (tokens * tokens * static_cast<double>(balance.choices)));
}

Tensor gates_of(Context& context, const GateOperands& operands) {
  Device& device = context.device;
  const Shape shape = operands.choices.shape();
  const RouterGates kernel{operands, device.empty(DType::kF32, shape),
                           operands.counts ? device.empty(DType::kF32, {shape.rows, 1}) : Tensor()};
  launch(device, kernel);
  if (operands.counts && !context.tape.is_replaying())
    launch(device, SumAll{.x = kernel.balance_terms, .total = context.loss(kBalanceLoss).sum});
  return kernel.gates;
}

void route_backward(Context& context, const Tensor& gate_gradient, const GateOperands& operands,
                    const Value& x, const LinearWeights& weights) {
  Device& device = context.device;
  const Tensor exact = device.empty_like(operands.probabilities);
  launch(device, RouterBackward{operands, gate_gradient, context.loss(kBalanceLoss).weight, exact});
  const Tensor gradient = converted(device, exact, x.tensor.type());
  launch(device, Gemm{.a = gradient,
                      .b = weights.weight->value(),
                      .c = x.slot->destination(device, x.tensor)});
  weight_gradients(context, gradient, x.tensor, weights);
}

}  // namespace

Routing route(Context& context, const Batch& batch, const Value& x, const RouterWeights& router) {
  Device& device = context.device;
  Group& sequence = context.mesh.sequence;
  const Tensor logits = router_logits(device, x.tensor, router.logits);
  const auto [tokens, experts] = logits.shape();
  const int64_t first = sequence.rank() * tokens;
  const Tensor all_choices = device.empty(DType::kI64, {sequence.size() * tokens, router.top_k});
  GateOperands operands{device.empty_like(logits), all_choices.row_range(first, tokens),
                        router.normalises};
  TokenRandomness noise{router.stream};
  if (router.draws_second && !context.is_generating())
    noise.origins = batch.origins.row_range(first, tokens);
  launch(device, RouterTopK{logits, batch.real_tokens - first, noise, operands.probabilities,
                            operands.choices});

  if (router.capacity || router.balance) sequence.all_gather(operands.choices, all_choices).wait();
  if (balances_here(context, router)) {
    const ExpertBalance& balance = *router.balance;
    const Tensor loads = context.losses->expert_loads.column_range(balance.first_load, experts);
    if (!context.tape.is_replaying())
      launch(device, CountTokensPerExpert{operands.choices, {loads, Write::kAdd}});
    if (balance.weight > 0) count_for_balance(device, batch, all_choices, balance, operands);
  }
  const std::optional<int64_t> capacity = capacity_of(context, router, batch.real_tokens, experts);
  if (capacity)
    launch(device,
           DropOverCapacity{all_choices, {router.stream, batch.origins}, experts, *capacity});

  const Value gates{gates_of(context, operands)};
  context.tape.record(gates,
                      [&context, operands, x, weights = router.logits](const Tensor& gradient) {
                        route_backward(context, gradient, operands, x, weights);
                      });
  return {experts, operands.choices, gates, capacity};
}

}  // namespace megalith
