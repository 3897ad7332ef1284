#include "ops/core/elementwise.h"

#include <utility>

#include "kernels/copy.h"

namespace megalith {
namespace {

Tensor scaled_copy(Device& device, const Tensor& x, float factor) {
  Tensor out = device.empty_like(x);
  launch(device, Copy{.from = x, .to = {out}, .scale = factor});
  return out;
}

}  // namespace

Value add(Context& context, Value a, const Value& b) {
  Device& device = context.device;
  Value out{own(device, std::move(a.tensor))};
  launch(device, Copy{.from = b.tensor, .to = {out.tensor, Write::kAdd}});
  context.tape.record(out, [&device, left = a.slot, right = b.slot](const Tensor& gradient) {
    left->give(device, gradient);
    right->give(device, gradient);
  });
  return out;
}

Value scale(Context& context, const Value& x, float factor) {
  Device& device = context.device;
  Value out{scaled_copy(device, x.tensor, factor)};
  context.tape.record(out, [&device, slot = x.slot, factor](const Tensor& gradient) {
    slot->give(device, scaled_copy(device, gradient, factor));
  });
  return out;
}

Value activate(Context& context, const Value& x, Activation kind) {
  Device& device = context.device;
  Value out{device.empty(x.tensor.type(), activated_shape(kind, x.tensor))};
  launch(device, ActivationForward{.kind = kind, .x = x.tensor, .out = out.tensor});
  context.tape.record(out, [&device, saved = x, kind](Tensor gradient) mutable {
    Tensor x_gradient = own(device, std::move(saved.tensor));
    launch(device, ActivationBackward{.kind = kind,
                                      .x_then_gradient = x_gradient,
                                      .gradient_then_out = own(device, std::move(gradient))});
    saved.slot->give(device, std::move(x_gradient));
  });
  return out;
}

Value gated(Context& context, const Value& x, const Value& gate, GateKind kind) {
  Device& device = context.device;
  Value out{device.empty_like(x.tensor)};
  launch(device, Gate{kind, x.tensor, gate.tensor, out.tensor});
  context.tape.record(out, [&device, x, gate, kind](const Tensor& gradient) {
    const GateBackward kernel{kind,
                              x.tensor,
                              gate.tensor,
                              gradient,
                              device.empty_like(x.tensor),
                              device.empty_like(x.tensor)};
    launch(device, kernel);
    x.slot->give(device, kernel.x_gradient);
    gate.slot->give(device, kernel.gate_gradient);
  });
  return out;
}

}  // namespace megalith
