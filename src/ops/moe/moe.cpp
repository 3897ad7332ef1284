#include "ops/moe/moe.h"

#include "ops/core/reshape.h"
#include "ops/moe/dispatch.h"
#include "ops/moe/experts.h"
#include "ops/parallel/tensor_parallel.h"

namespace megalith {
namespace {

/// The sum may take the place of the partial results, which no backward pass reads.
Value leave_tensor_parallel(Context& context, const Value& partial, const Residual& residual) {
  Value out;
  if (context.tape.needs_result()) out.tensor = reduce_and_add(context, partial.tensor, residual);
  context.tape.record(out, [&context, slot = partial.slot,
                            through_residual = ResidualBackward(residual)](const Tensor& gradient) {
    slot->give(context.device, through_residual(context, gradient));
  });
  return out;
}

Value run_experts(Context& context, const Batch& batch, const Value& x, const MoeWeights& weights) {
  const Routing routing = route(context, batch, x, weights.router);
  const auto [permutation, plan, own_experts] =
      lay_out_experts(context, routing,
                      {.width = x.tensor.columns(),
                       .is_grouped = can_group(context, weights.experts),
                       .has_equal_batches = weights.has_equal_batches});
  Value rows = exchange(context, dispatch(context, x, permutation), plan);
  rows = experts(context, rows, weights.experts, own_experts);
  rows = exchange(context, rows, plan.reversed());
  return combine(context, rows, routing.gates, permutation);
}

/// The blend is a router with two experts, both of which every token chooses.
Value blend(Context& context, const Batch& batch, const Value& x, const Value& mixed,
            const ResidualMoe& weights) {
  const int64_t tokens = x.tensor.rows();
  const Routing routing = route(context, batch, x, {.logits = weights.logits, .top_k = 2});
  const Value plain = experts(context, x, {&weights.plain, 1}, {.runs = {{0, tokens}}});
  const Value both = concat(context, {mixed, plain}, Axis::kRows);
  return combine(context, both, routing.gates, padded_permutation(context.device, routing, tokens));
}

}  // namespace

Value moe(Context& context, const Batch& batch, const Value& x, const MoeWeights& weights,
          const Residual& residual) {
  const Value tokens = enter_tensor_parallel(context, x);
  Value partial = run_experts(context, batch, tokens, weights);
  if (weights.residual) partial = blend(context, batch, tokens, partial, *weights.residual);
  return leave_tensor_parallel(context, partial, residual);
}

}  // namespace megalith
