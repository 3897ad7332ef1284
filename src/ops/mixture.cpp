#include "ops/mixture.h"

#include "kernels/copy.h"
#include "ops/dispatch.h"
#include "ops/experts.h"
#include "ops/tensor_axis.h"

namespace megalith {
namespace {

Value out_of_stream(Context& context, const Value& x) {
  Value out{gather_tokens(context, x.tensor).wait()};
  context.tape.record(out, [&context, slot = x.slot](Tensor terms) {
    terms = own(context.device, std::move(terms));
    slot->give(context.device, sum_into_stream(context, terms).wait());
  });
  return out;
}

/// The sum may take the place of the terms, which no backward pass reads.
Value back_into_stream(Context& context, const Value& terms, const Residual& residual) {
  Value out;
  if (context.tape.needs_result()) out.tensor = add_to_stream(context, terms.tensor, residual);
  context.tape.record(out, [&context, slot = terms.slot, stream = residual.stream.slot,
                            dropout = residual.dropout](const Tensor& gradient) {
    slot->give(context.device, residual_backward(context, gradient, stream, dropout));
  });
  return out;
}

/// The rows of `a`, and then as many of `b`.
Value stack(Context& context, const Value& a, const Value& b) {
  Device& device = context.device;
  const int64_t rows = a.tensor.rows();
  Value out{device.empty(a.tensor.type(), {2 * rows, a.tensor.columns()})};
  launch(device, Copy{.from = a.tensor, .to = {out.tensor.row_range(0, rows)}});
  launch(device, Copy{.from = b.tensor, .to = {out.tensor.row_range(rows, rows)}});
  context.tape.record(out, [&device, rows, top = a.slot, bottom = b.slot](const Tensor& gradient) {
    top->give(device, gradient.row_range(0, rows));
    bottom->give(device, gradient.row_range(rows, rows));
  });
  return out;
}

Value mix(Context& context, const Batch& batch, const Value& x, const Mixture& weights) {
  const Routing routing = route(context, batch, x, weights.router);
  const auto [seats, shipment, own_experts] =
      seat(context, routing,
           {.width = x.tensor.columns(),
            .is_grouped = !weights.experts.front().up.is_fp8(context),
            .has_equal_batches = weights.has_equal_batches});
  Value rows = exchange(context, dispatch(context, x, seats), shipment);
  rows = experts(context, rows, weights.experts, own_experts);
  rows = exchange(context, rows, shipment.reversed());
  return combine(context, rows, routing.gates, seats);
}

/// A blend is a router with two experts, both of which every token chooses.
Value blend(Context& context, const Batch& batch, const Value& x, const Value& mixed,
            const Blend& weights) {
  const int64_t tokens = x.tensor.rows();
  const Routing routing = route(context, batch, x, {.logits = weights.logits, .top_k = 2});
  const Value both =
      stack(context, mixed, experts(context, x, {&weights.plain, 1}, {.runs = {{0, tokens}}}));
  return combine(context, both, routing.gates, padded_seats(context.device, routing, tokens));
}

}  // namespace

Value mixture(Context& context, const Batch& batch, const Value& x, const Mixture& weights,
              const Residual& residual) {
  const Value tokens = out_of_stream(context, x);
  Value terms = mix(context, batch, tokens, weights);
  if (weights.blend) terms = blend(context, batch, tokens, terms, *weights.blend);
  return back_into_stream(context, terms, residual);
}

}  // namespace megalith
