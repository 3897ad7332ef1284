#include "ops/core/linear.h"

#include "kernels/copy.h"
#include "ops/core/dropout.h"
#include "ops/parallel/tensor_parallel.h"

namespace megalith {

Tensor column_parallel_forward(Context& context, const Value& x, const LinearWeights& weights) {
  const GemmOperand all_of_x =
      x.cast ? GemmOperand(x.cast) : gather_tokens(context, x.tensor).wait();
  return project(context, all_of_x, weights, {value_of(weights.bias)});
}

// Only this rank's tokens of x were saved. Each collective overlaps a GEMM.
void column_parallel_backward(Context& context, const GemmOperand& gradient, const Value& x,
                              const LinearWeights& weights) {
  Pending all_of_x = gather_tokens(context, x.tensor);
  Pending x_gradient = reduce_tokens(context, input_gradient(context, gradient, weights));
  weight_gradients(context, gradient, x.cast ? GemmOperand(x.cast) : all_of_x.wait(), weights);
  x.slot->give(context.device, x_gradient.wait());
}

Tensor row_parallel_forward(Context& context, const GemmOperand& x, const LinearWeights& weights,
                            const Residual& residual) {
  const Tensor bias = on_first_rank(context, value_of(weights.bias));
  if (!residual.dropout && context.mesh.tensor.size() == 1)
    return project(context, x, weights, {bias, residual.stream.tensor});
  return reduce_and_add(context, project(context, x, weights, {bias}), residual);
}

Tensor reduce_and_add(Context& context, const Tensor& partial, const Residual& residual) {
  Device& device = context.device;
  const Tensor& stream = residual.stream.tensor;
  Tensor out = reduce_tokens(context, partial).wait();
  if (residual.dropout) {
    launch(device, Dropout{.mask = residual.dropout, .x = out, .residual = stream, .out = out});
  } else if (stream) {
    launch(device, Copy{.from = stream, .to = {out, Write::kAdd}});
  }
  return out;
}

Tensor ResidualBackward::operator()(Context& context, const Tensor& gradient,
                                    LinearWeights* layer) const {
  if (stream_) stream_->give(context.device, gradient);
  const bool masks_all_tokens = layer != nullptr && dropout_ && !context.sequence_parallel;
  const Destination sums = masks_all_tokens ? take_bias_gradient(context, *layer) : Destination();
  return gather_tokens(context, masked(context.device, gradient, dropout_, sums)).wait();
}

Value linear(Context& context, const Value& x, const LinearWeights& weights) {
  Value out{project(context, x.tensor, weights, {value_of(weights.bias)})};
  context.tape.record(out, [&context, x, weights](const Tensor& gradient) {
    x.slot->give(context.device, input_gradient(context, gradient, weights));
    weight_gradients(context, gradient, x.tensor, weights);
  });
  return out;
}

Value column_parallel_linear(Context& context, const Value& x, const LinearWeights& weights) {
  Value out{column_parallel_forward(context, x, weights)};
  context.tape.record(out, [&context, saved = x.to_save(), weights](const Tensor& gradient) {
    column_parallel_backward(context, gradient_operand(context, gradient, weights), saved, weights);
  });
  return out;
}

Value row_parallel_linear(Context& context, const Value& x, const LinearWeights& weights,
                          const Residual& residual) {
  Value out;
  if (context.tape.needs_result())
    out.tensor = row_parallel_forward(context, x.tensor, weights, residual);
  context.tape.record(out, [&context, x, weights, through_residual = ResidualBackward(residual)](
                               const Tensor& out_gradient) {
    LinearWeights layer = weights;
    const GemmOperand gradient =
        gradient_operand(context, through_residual(context, out_gradient, &layer), layer);
    x.slot->give(context.device, input_gradient(context, gradient, layer));
    weight_gradients(context, gradient, x.tensor, layer);
  });
  return out;
}

}  // namespace megalith
