#include "ops/moe/router.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/copy.h"
#include "kernels/gemm.h"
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

void add_expert_loads(Context& context, const Tensor& choices, const Extent& experts) {
  if (context.tape.is_replaying()) return;
  const Tensor loads = context.losses->expert_loads.column_range(experts.first, experts.count);
  launch(context.device, CountTokensPerExpert{choices, {loads, Write::kAdd}});
}

/// Some of this rank's tokens, which have the same counts in the balance loss.
struct GateSpan {
  Extent rows;
  GateOperands operands;  ///< Of those rows.
};

/// The choices of all this context-parallel rank's tokens as the balance loss counts them, which is
/// without the expert bias and the groups.
Tensor plain_choices(Context& context, RouterTopK top_k, const Tensor& all_choices) {
  if (top_k.is_plain()) return all_choices;
  Group& sequence = context.mesh.sequence;
  const Tensor all = context.device.empty_like(all_choices);
  top_k.choices = all.row_range(sequence.rank() * top_k.logits.rows(), top_k.logits.rows());
  top_k.rule = {top_k.rule.score};
  top_k.bias = {};
  launch(context.device, top_k);
  return sequence.all_gather(top_k.choices, all).wait();
}

/// `own` are this rank's rows among all the choices.
std::vector<GateSpan> count_for_balance(Context& context, const Batch& batch,
                                        const Tensor& all_choices, const Extent& own,
                                        const ExpertBalance& balance, const GateOperands& whole) {
  const int64_t experts = whole.probabilities.columns();
  const int64_t samples = balance.is_by_sample ? 1 : batch.samples;
  std::vector<SampleRows> counted = batch.split->samples();
  if (!balance.is_by_sample) counted.assign(1, {.length = batch.split->all_tokens()});
  // The padding, which has no choices, goes with the last.
  counted.back().rows = Extent::between(counted.back().rows.first, all_choices.rows());
  const Tensor all_counts = zero_totals(context.device, {std::ssize(counted), experts});
  std::vector<GateSpan> spans;
  for (int64_t i = 0; const auto& [rows, length] : counted) {
    GateOperands operands = whole;
    operands.counts = all_counts.row_range(i++, 1);
    if (rows.count == 0) continue;
    const Tensor choices = all_choices.slice({rows.first, 0, {rows.count, balance.choices}});
    launch(context.device, CountTokensPerExpert{choices, {operands.counts}});
    const auto [first, count] = overlap(rows, own);
    if (count == 0) continue;
    const auto tokens = static_cast<double>(length);
    operands.probabilities = whole.probabilities.row_range(first - own.first, count);
    operands.choices = whole.choices.row_range(first - own.first, count);
    operands.balance_factor =
        static_cast<float>(balance.weight * static_cast<double>(samples * experts) /
                           (tokens * tokens * static_cast<double>(balance.choices)));
    spans.push_back({{first - own.first, count}, operands});
  }
  context.mesh.context.all_reduce(all_counts).wait();
  return spans;
}

/// The origins of all the context-parallel ranks' tokens, rank after rank.
Tensor all_origins(Context& context, const Batch& batch) {
  Group& ranks = context.mesh.context;
  if (ranks.size() == 1) return batch.origins;
  const Tensor all = context.device.empty(DType::kI64, {ranks.size() * batch.origins.rows(), 2});
  return ranks.all_gather(batch.origins, all).wait();
}

Tensor rows_of(const Tensor& x, const GateSpan& span) {
  return x ? x.row_range(span.rows.first, span.rows.count) : x;
}

Tensor gates_of(Context& context, const std::vector<GateSpan>& spans, Shape shape) {
  Device& device = context.device;
  Tensor gates = device.empty(DType::kF32, shape);
  const Tensor terms =
      spans.front().operands.counts ? device.empty(DType::kF32, {shape.rows, 1}) : Tensor();
  for (const GateSpan& span : spans)
    launch(device, RouterGates{span.operands, rows_of(gates, span), rows_of(terms, span)});
  if (terms && !context.tape.is_replaying())
    launch(device, SumAll{.x = terms, .total = context.loss(kBalanceLoss).sum});
  return gates;
}

/// Adds the loss, and returns its gradient with respect to the logits if there will be a backward
/// pass.
Tensor router_z_loss(Context& context, const Batch& batch, const RouterTopK& top_k) {
  Device& device = context.device;
  const LossTerm loss = context.loss(kRouterZLoss);
  if (!on_first_rank(context, loss.sum)) return {};
  const RouterZLoss kernel{
      .logits = top_k.logits,
      .real_tokens = top_k.real_tokens,
      .factor = static_cast<float>(batch.samples) / static_cast<float>(batch.split->all_tokens()),
      .terms = device.empty(DType::kF32, {top_k.logits.rows(), 1}),
      .weight = loss.weight,
      .logit_gradient = context.tape.records() ? device.empty_like(top_k.logits) : Tensor()};
  launch(device, kernel);
  if (!context.tape.is_replaying()) launch(device, SumAll{.x = kernel.terms, .total = loss.sum});
  return kernel.logit_gradient;
}

void route_backward(Context& context, const Tensor& gate_gradient,
                    const std::vector<GateSpan>& spans, const Tensor& z_gradient, const Value& x,
                    const LinearWeights& weights) {
  Device& device = context.device;
  const Tensor weight = weights.weight->value();
  const Tensor exact = device.empty(DType::kF32, {gate_gradient.rows(), weight.rows()});
  for (const GateSpan& span : spans) {
    launch(device, RouterBackward{span.operands, rows_of(gate_gradient, span),
                                  context.loss(kBalanceLoss).weight, rows_of(exact, span)});
  }
  if (z_gradient) launch(device, Copy{.from = z_gradient, .to = {exact, Write::kAdd}});
  const Tensor gradient = converted(device, exact, x.tensor.type());
  launch(device, Gemm{.a = gradient, .b = weight, .c = x.slot->destination(device, x.tensor)});
  weight_gradients(context, gradient, x.tensor, weights);
}

}  // namespace

Routing route(Context& context, const Batch& batch, const Value& x, const RouterWeights& router) {
  Device& device = context.device;
  Group& sequence = context.mesh.sequence;
  const Tensor logits = router_logits(device, x.tensor, router.logits);
  const auto [tokens, experts] = logits.shape();
  const int64_t first = sequence.rank() * tokens;
  // This rank's choices lie among those of its context-parallel part, and those among the whole
  // micro-batch's, so that both can be gathered in place.
  const Tensor of_micro_batch =
      device.empty(DType::kI64, {context.mesh.token_ranks() * tokens, router.top_k});
  const Extent part = context.mesh.context.share().of(of_micro_batch.rows());
  const Tensor all_choices = of_micro_batch.row_range(part.first, part.count);
  const GateOperands operands{.probabilities = device.empty_like(logits),
                              .choices = all_choices.row_range(first, tokens),
                              .normalises = router.normalises,
                              .score = router.rule.score,
                              .scale = router.scale};
  TokenRandomness noise{router.stream};
  if (router.draws_second && !context.is_generating())
    noise.origins = batch.origins.row_range(first, tokens);
  const RouterTopK top_k{.logits = logits,
                         .real_tokens = batch.real_tokens - first,
                         .noise = noise,
                         .probabilities = operands.probabilities,
                         .choices = operands.choices,
                         .rule = router.rule,
                         .bias = value_of(router.expert_bias)};
  launch(device, top_k);

  std::vector<GateSpan> spans = {{{0, tokens}, operands}};
  if (router.capacity || router.balance) sequence.all_gather(operands.choices, all_choices).wait();
  if (balances_here(context, router)) {
    const ExpertBalance& balance = *router.balance;
    add_expert_loads(context, operands.choices, {balance.first_load, experts});
    if (balance.weight > 0) {
      spans = count_for_balance(context, batch, plain_choices(context, top_k, all_choices),
                                {first, tokens}, balance, operands);
    }
  }
  const std::optional<int64_t> capacity =
      capacity_of(context, router, batch.split->all_tokens(), experts);
  if (capacity) {
    context.mesh.context.all_gather(all_choices, of_micro_batch).wait();
    launch(device,
           DropOverCapacity{
               of_micro_batch, {router.stream, all_origins(context, batch)}, experts, *capacity});
  }

  const Tensor z_gradient = router.has_z_loss ? router_z_loss(context, batch, top_k) : Tensor();
  const Value gates{gates_of(context, spans, operands.choices.shape())};
  context.tape.record(
      gates, [&context, spans, z_gradient, x, weights = router.logits](const Tensor& gradient) {
        route_backward(context, gradient, spans, z_gradient, x, weights);
      });
  return {experts, operands.choices, gates, capacity};
}

}  // namespace megalith
