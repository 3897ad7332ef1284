#include "ops/linear.h"

#include "kernels/gemm.h"
#include "kernels/sum.h"
#include "ops/dropout.h"

namespace megalith {

Tensor project(Device& device, const Tensor& x, const Linear& weights, const Residual& residual) {
  const Tensor& weight = weights.weight->value();
  const Tensor& stream = residual.stream.tensor;
  Tensor out = device.empty(x.type(), {x.rows(), weight.rows()});
  launch(device, Gemm{.a = x,
                      .b = weight,
                      .transpose_b = true,
                      .c = {out},
                      .bias = value_of(weights.bias),
                      .residual = residual.dropout ? Tensor() : stream});
  if (residual.dropout) {
    launch(device, Dropout{.mask = residual.dropout, .x = out, .residual = stream, .out = out});
  }
  return out;
}

void input_gradient(Device& device, const Tensor& gradient, const Linear& weights,
                    const Destination& x_gradient) {
  launch(device, Gemm{.a = gradient, .b = weights.weight->value(), .c = x_gradient});
}

void weight_gradients(Device& device, const Tensor& gradient, const Tensor& x,
                      const Linear& weights) {
  launch(device, Gemm{.a = gradient, .transpose_a = true, .b = x, .c = weights.weight->gradient()});
  if (weights.bias != nullptr) {
    launch(device, SumColumns{.x = gradient, .sums = weights.bias->gradient()});
  }
}

Value linear(Context& context, const Value& x, const Linear& weights, const Residual& residual) {
  Device& device = context.device;
  Value out;
  if (context.tape.needs_result()) out.tensor = project(device, x.tensor, weights, residual);
  context.tape.record(out, [&device, x, weights, stream = residual.stream.slot,
                            mask = residual.dropout](const Tensor& out_gradient) {
    const Tensor gradient = masked(device, out_gradient, mask);
    input_gradient(device, gradient, weights, x.slot->destination(device, x.tensor));
    weight_gradients(device, gradient, x.tensor, weights);
    stream->give(device, out_gradient);
  });
  return out;
}

}  // namespace megalith
