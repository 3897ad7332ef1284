#include "ops/linear.h"

#include "kernels/copy.h"
#include "kernels/gemm.h"
#include "kernels/sum.h"
#include "ops/dropout.h"
#include "ops/tensor_axis.h"

namespace megalith {
namespace {

Tensor project(Device& device, const Tensor& x, const Tensor& weight, const Tensor& bias,
               const Tensor& residual = {}) {
  Tensor out = device.empty(x.type(), {x.rows(), weight.rows()});
  launch(device, Gemm{.a = x,
                      .b = weight,
                      .transpose_b = true,
                      .c = {out},
                      .bias = bias,
                      .residual = residual});
  return out;
}

}  // namespace

Tensor project_from_stream(Context& context, const Tensor& x, const Linear& weights) {
  return project(context.device, gather_tokens(context, x).wait(), weights.weight->value(),
                 value_of(weights.bias));
}

// Only this rank's tokens of x were saved. Each collective runs beside a matrix product.
void project_from_stream_backward(Context& context, const Tensor& gradient, const Value& x,
                                  const Linear& weights) {
  Pending all_of_x = gather_tokens(context, x.tensor);
  Pending x_gradient = sum_into_stream(context, input_gradient(context, gradient, weights));
  weight_gradients(context, gradient, all_of_x.wait(), weights);
  x.slot->give(context.device, x_gradient.wait());
}

Tensor project_into_stream(Context& context, const Tensor& x, const Linear& weights,
                           const Residual& residual) {
  Device& device = context.device;
  const Tensor weight = weights.weight->value();
  const Tensor bias = once(context, value_of(weights.bias));
  if (!residual.dropout && context.mesh.tensor.size() == 1)
    return project(device, x, weight, bias, residual.stream.tensor);
  return add_to_stream(context, project(device, x, weight, bias), residual);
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
                         const DropoutMask& dropout) {
  stream->give(context.device, gradient);
  return gather_tokens(context, masked(context.device, gradient, dropout)).wait();
}

Tensor input_gradient(Context& context, const Tensor& gradient, const Linear& weights) {
  const Tensor weight = weights.weight->value();
  Tensor out = context.device.empty(gradient.type(), {gradient.rows(), weight.columns()});
  launch(context.device, Gemm{.a = gradient, .b = weight, .c = {out}});
  return out;
}

void weight_gradients(Context& context, const Tensor& gradient, const Tensor& x,
                      const Linear& weights) {
  context.tape.run_or_defer([&device = context.device, gradient, x, weights] {
    launch(device,
           Gemm{.a = gradient, .transpose_a = true, .b = x, .c = weights.weight->gradient()});
    if (weights.bias != nullptr)
      launch(device, SumColumns{.x = gradient, .sums = weights.bias->gradient()});
  });
}

Value linear(Context& context, const Value& x, const Linear& weights) {
  Value out{project_from_stream(context, x.tensor, weights)};
  context.tape.record(out, [&context, x, weights](const Tensor& gradient) {
    project_from_stream_backward(context, gradient, x, weights);
  });
  return out;
}

Value linear(Context& context, const Value& x, const Linear& weights, const Residual& residual) {
  Value out;
  if (context.tape.needs_result())
    out.tensor = project_into_stream(context, x.tensor, weights, residual);
  context.tape.record(out, [&context, x, weights, stream = residual.stream.slot,
                            dropout = residual.dropout](const Tensor& out_gradient) {
    const Tensor gradient = residual_backward(context, out_gradient, stream, dropout);
    x.slot->give(context.device, input_gradient(context, gradient, weights));
    weight_gradients(context, gradient, x.tensor, weights);
  });
  return out;
}

Value dense(Context& context, const Value& x, const Linear& weights) {
  Value out{project(context.device, x.tensor, weights.weight->value(), value_of(weights.bias))};
  context.tape.record(out, [&context, x, weights](const Tensor& gradient) {
    x.slot->give(context.device, input_gradient(context, gradient, weights));
    weight_gradients(context, gradient, x.tensor, weights);
  });
  return out;
}

}  // namespace megalith
