#include "ops/core/dropout.h"

namespace megalith {

Tensor masked(Device& device, const Tensor& x, const DropoutMask& mask,
              const Destination& bias_gradient) {
  if (!mask) return x;
  Tensor out = device.empty_like(x);
  launch(device, Dropout{.mask = mask, .x = x, .out = out, .bias_gradient = bias_gradient});
  return out;
}

Value dropout(Context& context, const Value& x, const DropoutMask& mask) {
  Device& device = context.device;
  Value out{masked(device, x.tensor, mask)};
  context.tape.record(out, [&device, slot = x.slot, mask](const Tensor& gradient) {
    slot->give(device, masked(device, gradient, mask));
  });
  return out;
}

}  // namespace megalith
