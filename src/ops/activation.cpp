#include "ops/activation.h"

#include "kernels/copy.h"

namespace megalith {
namespace {

Tensor scaled(Device& device, const Tensor& x, float factor) {
  Tensor out = device.empty_like(x);
  launch(device, Copy{.from = x, .to = {out}, .scale = factor});
  return out;
}

}  // namespace

Value activate(Context& context, const Value& x, Activation kind) {
  Device& device = context.device;
  Value out{device.empty_like(x.tensor)};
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

Value scale(Context& context, const Value& x, float factor) {
  Device& device = context.device;
  Value out{scaled(device, x.tensor, factor)};
  context.tape.record(out, [&device, slot = x.slot, factor](const Tensor& gradient) {
    slot->give(device, scaled(device, gradient, factor));
  });
  return out;
}

}  // namespace megalith
