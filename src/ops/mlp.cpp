#include "ops/mlp.h"

namespace megalith {

Value mlp(Context& context, const Value& x, const Mlp& weights, const Residual& residual) {
  const Activation kind = weights.activation;
  const Tensor inner = project_from_stream(context, x.tensor, weights.up);
  Value out;
  if (context.tape.needs_result()) {
    const Tensor active = context.device.empty(
        inner.type(), {inner.rows(), inner.columns() / inputs_per_output(kind)});
    launch(context.device, Activate{.kind = kind, .x = inner, .out = active});
    out.tensor = project_into_stream(context, active, weights.down, residual);
  }
  context.tape.record(out, [&context, x, inner, weights, kind, stream = residual.stream.slot,
                            dropout = residual.dropout](const Tensor& out_gradient) {
    const Tensor gradient = residual_backward(context, out_gradient, stream, dropout);
    const Tensor active = input_gradient(context, gradient, weights.down);
    // From here on `inner` holds its own gradient, and `active` the activation again.
    launch(context.device,
           ActivateBackward{.kind = kind, .x_then_gradient = inner, .gradient_then_out = active});
    weight_gradients(context, gradient, active, weights.down);
    project_from_stream_backward(context, inner, x, weights.up);
  });
  return out;
}

}  // namespace megalith
