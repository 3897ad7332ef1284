#include "ops/moe/dispatch.h"

#include "kernels/copy.h"
#include "kernels/dispatch.h"

namespace megalith {
namespace {

Tensor new_rows(Device& device, const Tensor& x, const TokenPermutation& permutation) {
  Tensor rows = device.empty(x.type(), {permutation.rows, x.columns()});
  if (permutation.has_gaps) launch(device, Fill{.out = rows});
  return rows;
}

Tensor all_to_all(Context& context, const Tensor& rows, const DispatchPlan& plan) {
  const Tensor to = context.device.empty(rows.type(), plan.received_shape);
  return context.mesh.experts.all_to_all(rows, plan.sent, to, plan.received).wait();
}

}  // namespace

Value dispatch(Context& context, const Value& x, const TokenPermutation& permutation) {
  Device& device = context.device;
  Value out{new_rows(device, x.tensor, permutation)};
  launch(device, PermuteTokens{.x = x.tensor, .row_map = permutation.row_map, .rows = out.tensor});
  context.tape.record(out, [&device, x, row_map = permutation.row_map](const Tensor& gradient) {
    launch(device,
           UnpermuteTokens{
               .rows = gradient, .row_map = row_map, .out = x.slot->destination(device, x.tensor)});
  });
  return out;
}

Value exchange(Context& context, const Value& rows, const DispatchPlan& plan) {
  if (context.mesh.experts.size() == 1) return rows;
  Value out{all_to_all(context, rows.tensor, plan)};
  context.tape.record(out,
                      [&context, slot = rows.slot, back = plan.reversed()](const Tensor& gradient) {
                        slot->give(context.device, all_to_all(context, gradient, back));
                      });
  return out;
}

Value combine(Context& context, const Value& rows, const Value& gates,
              const TokenPermutation& permutation) {
  Device& device = context.device;
  Value out{device.empty(rows.tensor.type(), {permutation.row_map.rows(), rows.tensor.columns()})};
  launch(device, UnpermuteTokens{rows.tensor, permutation.row_map, gates.tensor, {out.tensor}});
  context.tape.record(out, [&device, rows, gates, permutation](const Tensor& gradient) {
    const PermuteTokens kernel{.x = gradient,
                               .row_map = permutation.row_map,
                               .rows = new_rows(device, gradient, permutation),
                               .gates = gates.tensor,
                               .combined = rows.tensor,
                               .gate_gradient = device.empty_like(gates.tensor)};
    launch(device, kernel);
    rows.slot->give(device, kernel.rows);
    gates.slot->give(device, kernel.gate_gradient);
  });
  return out;
}

}  // namespace megalith
