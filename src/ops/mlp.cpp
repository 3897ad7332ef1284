#include "ops/mlp.h"

#include "ops/dropout.h"

namespace megalith {
namespace {

Tensor empty_activation(Device& device, const Tensor& inner, Activation kind) {
  return device.empty(inner.type(), {inner.rows(), inner.columns() / inputs_per_output(kind)});
}

}  // namespace

Value mlp(Context& context, const Value& x, const Mlp& weights, const Residual& residual) {
  Device& device = context.device;
  const Tensor inner = project(device, x.tensor, weights.up);
  Value out;
  if (context.tape.needs_result()) {
    const Tensor active = empty_activation(device, inner, weights.activation);
    launch(device, Activate{.kind = weights.activation, .x = inner, .out = active});
    out.tensor = project(device, active, weights.down, residual);
  }
  context.tape.record(out, [&device, x, inner, weights, stream = residual.stream.slot,
                            mask = residual.dropout](const Tensor& out_gradient) {
    const Tensor gradient = masked(device, out_gradient, mask);
    const Tensor active = empty_activation(device, inner, weights.activation);
    input_gradient(device, gradient, weights.down, {active});
    // From here on `inner` holds its own gradient, and `active` the activation again.
    launch(device,
           ActivateBackward{
               .kind = weights.activation, .x_then_gradient = inner, .gradient_then_out = active});
    weight_gradients(device, gradient, active, weights.down);
    input_gradient(device, inner, weights.up, x.slot->destination(device, x.tensor));
    weight_gradients(device, inner, x.tensor, weights.up);
    stream->give(device, out_gradient);
  });
  return out;
}

}  // namespace megalith
