#include "ops/core/linear.h"

#include <vector>

#include "kernels/copy.h"
#include "ops/core/dropout.h"
#include "ops/parallel/tensor_parallel.h"

namespace megalith {
namespace {

void add_residual(Device& device, const Tensor& out, const Tensor& stream,
                  const DropoutMask& dropout) {
  if (dropout) {
    launch(device, Dropout{.mask = dropout, .x = out, .residual = stream, .out = out});
  } else if (stream) {
    launch(device, Copy{.from = stream, .to = {out, Write::kAdd}});
  }
}

/// A chunk of an operand with all the tokens. In FP8 it has the scale of the whole.
GemmOperand read_operand(const TokenChunks& chunks, const GemmOperand& x, int64_t chunk) {
  Tensor rows = chunks.read(tensor_in(x), chunk);
  if (std::holds_alternative<Tensor>(x)) return rows;
  return Fp8Matrix{.values = std::move(rows), .scale = std::get<Fp8Matrix>(x).scale};
}

/// A layer with LoRA in FP8 does. It cannot work by chunks, since each would get a scale of its
/// own.
bool casts_for_each_gemm(const Context& context, const LinearWeights& weights) {
  return weights.is_fp8(context) && !weights.takes_casts(context);
}

/// The gradient of a column-parallel layer's input, and the collectives that complete it.
struct InputGradient {
  Tensor sum;
  std::vector<Pending> reductions;
};

/// Sequence parallelism needs no chunks here: its reduce-scatter takes half as long as an
/// all-reduce, so the weight gradient is enough to hide it.
InputGradient start_input_gradient(Context& context, const GemmOperand& gradient,
                                   const LinearWeights& weights, const LoraBackward& lora) {
  const auto chunks = TokenChunks::of_all(context, tensor_in(gradient).rows());
  InputGradient result;
  if (chunks.count() == 1 || context.sequence_parallel || casts_for_each_gemm(context, weights)) {
    const Tensor partial = input_gradient(context, gradient, weights);
    lora.add_input_gradient(partial);
    result.reductions.push_back(reduce_tokens(context, partial));
    return result;
  }
  const Tensor weight = weights.weight->value();
  result.sum = context.device.empty(weight.type(), {chunks.all_rows(), weight.columns()});
  for (int64_t chunk = 0; chunk < chunks.count(); ++chunk) {
    const Tensor partial = input_gradient(context, read_operand(chunks, gradient, chunk), weights,
                                          chunks.in_stream(result.sum, chunk));
    lora.add_input_gradient(partial, Share{chunk, chunks.count()}.of(chunks.all_rows()).first);
    result.reductions.push_back(reduce_tokens(context, partial));
  }
  return result;
}

Tensor finish_input_gradient(InputGradient gradient) {
  if (!gradient.sum) return gradient.reductions.front().wait();
  for (Pending& reduction : gradient.reductions) reduction.wait();
  return std::move(gradient.sum);
}

/// The gradients of a row-parallel layer's result and input, starting with this rank's `own` tokens
/// of the first while `gathering` brings the others.
std::pair<GemmOperand, Tensor> own_tokens_first(Context& context, const Tensor& own,
                                                Pending gathering, const LinearWeights& weights) {
  const Group& ranks = context.mesh.tensor;
  const int64_t tokens = own.rows() * ranks.size();
  const Extent first = ranks.share().of(tokens);
  Tensor out = context.device.empty(own.type(), {tokens, weights.weight->value().columns()});
  input_gradient(context, own, weights, out.row_range(first.first, first.count));
  Tensor all = gathering.wait();
  for (const auto [row, count] : {Extent{0, first.first}, Extent::between(first.end(), tokens)}) {
    if (count > 0)
      input_gradient(context, all.row_range(row, count), weights, out.row_range(row, count));
  }
  return {std::move(all), std::move(out)};
}

}  // namespace

Tensor empty_column_parallel_result(Context& context, const TokenChunks& chunks,
                                    const LinearWeights& weights) {
  const Tensor weight = weights.weight->value();
  return context.device.empty(weight.type(), {chunks.all_rows(), weight.rows()});
}

ChunkSource column_parallel_chunks(Context& context, const TokenChunks& chunks, const Tensor& x,
                                   const LinearWeights& weights, const Tensor& whole) {
  return [&device = context.device, chunks, inputs = chunks.gather(x), whole,
          weight = weights.weight->value(), bias = value_of(weights.bias),
          lora = LoraForward(context.device, weights.lora.get())](int64_t chunk) {
    const Tensor input = inputs(chunk);
    const auto fill = [&](const Tensor& out) {
      project(device, input, weight, {bias, {}, out});
      lora.add_result(input, out);
    };
    if (whole) return chunks.write(whole, chunk, fill);
    Tensor out = device.empty(weight.type(), {input.rows(), weight.rows()});
    fill(out);
    return out;
  };
}

Tensor column_parallel_forward(Context& context, const Value& x, const LinearWeights& weights) {
  const auto chunks = TokenChunks::of_stream(context, x.tensor.rows());
  if (chunks.count() == 1 || weights.is_fp8(context)) {
    const GemmOperand all_of_x =
        x.cast ? GemmOperand(x.cast) : gather_tokens(context, x.tensor).wait();
    return project(context, all_of_x, weights, {value_of(weights.bias)});
  }
  Tensor out = empty_column_parallel_result(context, chunks, weights);
  const ChunkSource results = column_parallel_chunks(context, chunks, x.tensor, weights, out);
  for (int64_t chunk = 0; chunk < chunks.count(); ++chunk) results(chunk);
  return out;
}

// Only this rank's tokens of x were saved, if any.
void column_parallel_backward(Context& context, const GemmOperand& gradient, const Value& x,
                              const LinearWeights& weights, When when) {
  Pending gathering = x.tensor ? gather_tokens(context, x.tensor) : Pending();
  const LoraBackward lora(context.device, weights.lora.get(), tensor_in(gradient));
  InputGradient x_gradient = start_input_gradient(context, gradient, weights, lora);
  context.tape.run_held_back();
  {
    const GemmOperand all_of_x = x.cast ? GemmOperand(x.cast) : gathering.wait();
    weight_gradients(context, gradient, all_of_x, weights, when);
    lora.add_weight_gradients(tensor_in(all_of_x));
  }
  x.slot->give(context.device, finish_input_gradient(std::move(x_gradient)));
}

Tensor row_parallel_chunks(Context& context, const TokenChunks& chunks,
                           std::function<GemmOperand(int64_t chunk)> x,
                           const LinearWeights& weights, const Residual& residual) {
  Device& device = context.device;
  const Tensor plain = weights.weight->value();
  Tensor out = device.empty(plain.type(), {chunks.stream_rows(), plain.rows()});
  const auto fill = [&device, input = std::move(x), weight = weight_operand(context, weights),
                     bias = on_first_rank(context, value_of(weights.bias)),
                     lora = LoraForward(device, weights.lora.get())](int64_t chunk,
                                                                     const Tensor& partial) {
    const GemmOperand rows = input(chunk);
    project(device, rows, weight, {bias, {}, partial});
    lora.add_result(tensor_in(rows), partial);
  };
  const auto finish = [&device, chunks, stream = residual.stream.tensor, whole = residual.dropout](
                          int64_t chunk, const Tensor& sum) {
    DropoutMask dropout = whole;
    dropout.origins = chunks.in_stream(whole.origins, chunk);
    add_residual(device, sum, chunks.in_stream(stream, chunk), dropout);
  };
  chunks.reduce(out, fill, finish);
  return out;
}

Tensor row_parallel_forward(Context& context, const GemmOperand& x, const LinearWeights& weights,
                            const Residual& residual) {
  if (const auto chunks = TokenChunks::of_all(context, tensor_in(x).rows());
      chunks.count() > 1 && !casts_for_each_gemm(context, weights)) {
    const auto read = [chunks, all = input_operand(context, x, weights)](int64_t chunk) {
      return read_operand(chunks, all, chunk);
    };
    return row_parallel_chunks(context, chunks, read, weights, residual);
  }
  const Tensor bias = on_first_rank(context, value_of(weights.bias));
  if (!residual.dropout && context.mesh.tensor.size() == 1)
    return project(context, x, weights, {bias, residual.stream.tensor});
  return reduce_and_add(context, project(context, x, weights, {bias}), residual);
}

Tensor reduce_and_add(Context& context, const Tensor& partial, const Residual& residual) {
  Tensor out = reduce_tokens(context, partial).wait();
  add_residual(context.device, out, residual.stream.tensor, residual.dropout);
  return out;
}

Tensor ResidualBackward::pass_on(Context& context, const Tensor& gradient,
                                 const Destination& bias_gradient) const {
  if (stream_) stream_->give(context.device, gradient);
  return masked(context.device, gradient, dropout_, bias_gradient);
}

Tensor ResidualBackward::operator()(Context& context, const Tensor& gradient) const {
  return gather_tokens(context, pass_on(context, gradient, {})).wait();
}

std::pair<GemmOperand, Tensor> ResidualBackward::operator()(Context& context,
                                                            const Tensor& gradient,
                                                            LinearWeights& layer) const {
  const bool masks_all_tokens = dropout_ && !context.sequence_parallel;
  Tensor own = pass_on(context, gradient,
                       masks_all_tokens ? take_bias_gradient(context, layer) : Destination());
  Pending gathering = gather_tokens(context, own);
  const bool is_exposed = context.sequence_parallel && !context.tape.run_held_back();
  if (is_exposed && TokenChunks::of_stream(context, own.rows()).count() > 1)
    return own_tokens_first(context, own, std::move(gathering), layer);
  own = {};
  GemmOperand of_result = gradient_operand(context, gathering.wait(), layer);
  Tensor of_input = input_gradient(context, of_result, layer);
  return {std::move(of_result), std::move(of_input)};
}

Value linear(Context& context, const Value& x, const LinearWeights& weights) {
  Value out{project(context, x.tensor, weights, {value_of(weights.bias)})};
  context.tape.record(
      out, [&context, saved = weights.input_to_save(x), weights](const Tensor& gradient) {
        const LoraBackward lora(context.device, weights.lora.get(), gradient);
        Tensor x_gradient = input_gradient(context, gradient, weights);
        lora.add_input_gradient(x_gradient);
        saved.slot->give(context.device, std::move(x_gradient));
        weight_gradients(context, gradient, saved.tensor, weights);
        lora.add_weight_gradients(saved.tensor);
      });
  return out;
}

Value column_parallel_linear(Context& context, const Value& x, const LinearWeights& weights) {
  Value out{column_parallel_forward(context, x, weights)};
  context.tape.record(out, [&context, saved = weights.input_to_save(x),
                            weights](const Tensor& gradient) {
    column_parallel_backward(context, gradient_operand(context, gradient, weights), saved, weights);
  });
  return out;
}

Value row_parallel_linear(Context& context, const Value& x, const LinearWeights& weights,
                          const Residual& residual) {
  Value out;
  if (context.tape.needs_result())
    out.tensor = row_parallel_forward(context, x.tensor, weights, residual);
  context.tape.record(
      out, [&context, saved = weights.input_to_save(x), weights,
            through_residual = ResidualBackward(residual)](const Tensor& out_gradient) {
        LinearWeights layer = weights;
        auto [gradient, x_gradient] = through_residual(context, out_gradient, layer);
        const LoraBackward lora(context.device, layer.lora.get(), tensor_in(gradient));
        lora.add_input_gradient(x_gradient);
        saved.slot->give(context.device, std::move(x_gradient));
        weight_gradients(context, gradient, saved.tensor, layer, When::kDuringNextCollective);
        lora.add_weight_gradients(saved.tensor);
      });
  return out;
}

}  // namespace megalith
