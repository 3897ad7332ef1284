#include "ops/dispatch.h"

#include "kernels/copy.h"
#include "kernels/dispatch.h"

namespace megalith {
namespace {

Tensor new_rows(Device& device, const Tensor& x, const Seats& seats) {
  Tensor rows = device.empty(x.type(), {seats.rows, x.columns()});
  if (seats.has_gaps) launch(device, Fill{.out = rows});
  return rows;
}

Tensor deliver(Context& context, const Tensor& rows, const DispatchPlan& shipment) {
  const Tensor to = context.device.empty(rows.type(), shipment.received_shape);
  return context.mesh.experts.all_to_all(rows, shipment.sent, to, shipment.received).wait();
}

}  // namespace

Value dispatch(Context& context, const Value& x, const Seats& seats) {
  Device& device = context.device;
  Value out{new_rows(device, x.tensor, seats)};
  launch(device, PermuteTokens{.x = x.tensor, .row_map = seats.places, .rows = out.tensor});
  context.tape.record(out, [&device, x, places = seats.places](const Tensor& gradient) {
    launch(device,
           UnpermuteTokens{
               .rows = gradient, .row_map = places, .out = x.slot->destination(device, x.tensor)});
  });
  return out;
}

Value exchange(Context& context, const Value& rows, const DispatchPlan& shipment) {
  if (context.mesh.experts.size() == 1) return rows;
  Value out{deliver(context, rows.tensor, shipment)};
  context.tape.record(
      out, [&context, slot = rows.slot, back = shipment.reversed()](const Tensor& gradient) {
        slot->give(context.device, deliver(context, gradient, back));
      });
  return out;
}

Value combine(Context& context, const Value& rows, const Value& gates, const Seats& seats) {
  Device& device = context.device;
  Value out{device.empty(rows.tensor.type(), {seats.places.rows(), rows.tensor.columns()})};
  launch(device, UnpermuteTokens{rows.tensor, seats.places, gates.tensor, {out.tensor}});
  context.tape.record(out, [&device, rows, gates, seats](const Tensor& gradient) {
    const PermuteTokens kernel{.x = gradient,
                               .row_map = seats.places,
                               .rows = new_rows(device, gradient, seats),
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
