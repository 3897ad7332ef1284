#include "ops/linear.h"

#include "kernels/copy.h"
#include "ops/dropout.h"
#include "ops/tensor_axis.h"

namespace megalith {

Tensor project_from_stream(Context& context, const Value& x, const Linear& weights) {
  const Factor all_of_x = x.cast ? Factor(x.cast) : gather_tokens(context, x.tensor).wait();
  return project(context, all_of_x, weights, {value_of(weights.bias)});
}

// Only this rank's tokens of x were saved. Each collective runs beside a matrix product.
void project_from_stream_backward(Context& context, const Factor& gradient, const Value& x,
                                  const Linear& weights) {
  Pending all_of_x = gather_tokens(context, x.tensor);
  Pending x_gradient = sum_into_stream(context, input_gradient(context, gradient, weights));
  weight_gradients(context, gradient, x.cast ? Factor(x.cast) : all_of_x.wait(), weights);
  x.slot->give(context.device, x_gradient.wait());
}

Tensor project_into_stream(Context& context, const Factor& x, const Linear& weights,
                           const Residual& residual) {
  const Tensor bias = once(context, value_of(weights.bias));
  if (!residual.dropout && context.mesh.tensor.size() == 1)
    return project(context, x, weights, {bias, residual.stream.tensor});
  return add_to_stream(context, project(context, x, weights, {bias}), residual);
}

Tensor add_to_stream(Context& context, const Tensor& terms, const Residual& residual) {
  Device& device = context.device;
  const Tensor& stream = residual.stream.tensor;
  Tensor out = sum_into_stream(context, terms).wait();
  if (residual.dropout) {
    launch(device, Dropout{.mask = residual.dropout, .x = out, .residual = stream, .out = out});
  } else {
    launch(device, Copy{.from = stream, .to = {out, Write::kAdd}});
  }
  return out;
}

Tensor residual_backward(Context& context, const Tensor& gradient, const Slot& stream,
                         const DropoutMask& dropout, Linear* layer) {
  stream->give(context.device, gradient);
  const bool masks_all_tokens = layer != nullptr && dropout && !context.shards_tokens;
  const Destination sums = masks_all_tokens ? take_bias_gradient(context, *layer) : Destination();
  return gather_tokens(context, masked(context.device, gradient, dropout, sums)).wait();
}

Value linear(Context& context, const Value& x, const Linear& weights) {
  Value out{project_from_stream(context, x, weights)};
  context.tape.record(out, [&context, saved = x.to_save(), weights](const Tensor& gradient) {
    project_from_stream_backward(context, gradient_factor(context, gradient, weights), saved,
                                 weights);
  });
  return out;
}

Value linear(Context& context, const Value& x, const Linear& weights, const Residual& residual) {
  Value out;
  if (context.tape.needs_result())
    out.tensor = project_into_stream(context, x.tensor, weights, residual);
  context.tape.record(out, [&context, x, weights, stream = residual.stream.slot,
                            dropout = residual.dropout](const Tensor& out_gradient) {
    Linear layer = weights;
    const Factor gradient = gradient_factor(
        context, residual_backward(context, out_gradient, stream, dropout, &layer), layer);
    x.slot->give(context.device, input_gradient(context, gradient, layer));
    weight_gradients(context, gradient, x.tensor, layer);
  });
  return out;
}

Value dense(Context& context, const Value& x, const Linear& weights) {
  Value out{project(context, x.tensor, weights, {value_of(weights.bias)})};
  context.tape.record(out, [&context, x, weights](const Tensor& gradient) {
    x.slot->give(context.device, input_gradient(context, gradient, weights));
    weight_gradients(context, gradient, x.tensor, weights);
  });
  return out;
}

}  // namespace megalith
