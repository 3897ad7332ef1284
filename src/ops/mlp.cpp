#include "ops/mlp.h"

namespace megalith {
namespace {

/// Keeping the activation costs a byte for each element here, and rebuilding it two more passes.
Value fp8_mlp(Context& context, const Value& x, const Mlp& weights, const Residual& residual) {
  const Activation kind = weights.activation;
  const Tensor inner = project_from_stream(context, x, weights.up);
  const Fp8Matrix active = empty_fp8_input(context, activated_shape(kind, inner));
  launch(context.device, ActivationToFp8{.kind = kind, .x = inner, .out = active});
  Value out;
  if (context.tape.needs_result())
    out.tensor = project_into_stream(context, active, weights.down, residual);
  context.tape.record(out, [&context, saved = x.to_save(), inner, kept = active.without_values(),
                            weights, kind, stream = residual.stream.slot,
                            dropout = residual.dropout](const Tensor& out_gradient) {
    const Factor gradient = gradient_factor(
        context, residual_backward(context, out_gradient, stream, dropout), weights.down);
    const Fp8Matrix inner_gradient = empty_fp8_gradient(context, inner.shape());
    launch(context.device,
           ActivationBackwardToFp8{.kind = kind,
                                   .x = inner,
                                   .out_gradient = input_gradient(context, gradient, weights.down),
                                   .x_gradient = inner_gradient});
    weight_gradients(context, gradient, kept, weights.down);
    project_from_stream_backward(context, inner_gradient, saved, weights.up);
  });
  return out;
}

}  // namespace

Value mlp(Context& context, const Value& x, const Mlp& weights, const Residual& residual) {
  if (weights.down.is_fp8(context)) return fp8_mlp(context, x, weights, residual);
  const Activation kind = weights.activation;
  const Tensor inner = project_from_stream(context, x, weights.up);
  Value out;
  if (context.tape.needs_result()) {
    const Tensor active = context.device.empty(inner.type(), activated_shape(kind, inner));
    launch(context.device, ActivationForward{.kind = kind, .x = inner, .out = active});
    out.tensor = project_into_stream(context, active, weights.down, residual);
  }
  context.tape.record(out, [&context, x, inner, weights, kind, stream = residual.stream.slot,
                            dropout = residual.dropout](const Tensor& out_gradient) {
    Linear up = weights.up;
    Linear down = weights.down;
    const Tensor gradient = residual_backward(context, out_gradient, stream, dropout, &down);
    const Tensor active = input_gradient(context, gradient, down);
    // From here on `inner` holds its own gradient, and `active` the activation again.
    launch(context.device, ActivationBackward{.kind = kind,
                                              .x_then_gradient = inner,
                                              .gradient_then_out = active,
                                              .bias_gradient = take_bias_gradient(context, up)});
    weight_gradients(context, gradient, active, down);
    project_from_stream_backward(context, inner, x, up);
  });
  return out;
}

}  // namespace megalith
