#include "ops/norm.h"

namespace megalith {

Value norm(Context& context, const Value& x, const Normalization& weights) {
  Device& device = context.device;
  Value out{device.empty_like(x.tensor)};
  const Tensor statistics = device.empty(DType::kF32, {x.tensor.rows(), 2});
  launch(device, Norm{.kind = weights.kind,
                      .epsilon = weights.epsilon,
                      .x = x.tensor,
                      .gain = weights.gain->value(),
                      .bias = value_of(weights.bias),
                      .out = out.tensor,
                      .statistics = statistics});
  context.tape.record(out, [&device, x, weights, statistics](const Tensor& gradient) {
    launch(device, NormBackward{.kind = weights.kind,
                                .x = x.tensor,
                                .gain = weights.gain->value(),
                                .statistics = statistics,
                                .out_gradient = gradient,
                                .x_gradient = x.slot->destination(device, x.tensor),
                                .gain_gradient = weights.gain->gradient(),
                                .bias_gradient = gradient_of(weights.bias)});
  });
  return out;
}

}  // namespace megalith
