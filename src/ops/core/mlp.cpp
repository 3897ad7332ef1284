#include "ops/core/mlp.h"

#include <utility>

namespace megalith {
namespace {

/// The activation between the two GEMMs, in the form that they read. It is rebuilt in the backward
/// pass, except in FP8, where keeping it costs one byte an element and rebuilding it two passes.
class MlpActivation {
 public:
  MlpActivation(const MlpWeights& weights, Tensor input)
      : kind_(weights.activation), clamp_(weights.clamp), input_(std::move(input)) {}

  GemmOperand forward(Context& context, const LinearWeights& down) {
    const Shape shape = activated_shape(kind_, input_);
    if (down.takes_casts(context)) {
      Fp8Matrix out = empty_fp8_input(context, shape);
      launch(context.device, ActivationToFp8{kind_, input_, out, clamp_});
      kept_ = out.without_values();
      return out;
    }
    if (!context.tape.needs_result()) return {};
    Tensor out = context.device.empty(input_.type(), shape);
    launch(context.device, ActivationForward{kind_, input_, out, clamp_});
    return out;
  }

  /// Returns the gradient of the input, and the activation. It may overwrite the input and
  /// `gradient`, and take_bias_gradient() from `up`.
  std::pair<GemmOperand, GemmOperand> backward(Context& context, const Tensor& gradient,
                                               LinearWeights& up) const {
    if (kept_) {
      const Fp8Matrix input_gradient = empty_fp8_gradient(context, input_.shape());
      launch(context.device,
             ActivationBackwardToFp8{kind_, input_, gradient, input_gradient, clamp_});
      return {input_gradient, kept_};
    }
    launch(context.device, ActivationBackward{.kind = kind_,
                                              .x_then_gradient = input_,
                                              .gradient_then_out = gradient,
                                              .bias_gradient = take_bias_gradient(context, up),
                                              .clamp = clamp_});
    return {input_, gradient};
  }

 private:
  Activation kind_;
  GluClamp clamp_;
  Tensor input_;
  Fp8Matrix kept_;
};

/// Each chunk of tokens goes through both layers before the next. The first layer's results are
/// also written to `kept`, if there is such a tensor.
Tensor mlp_in_chunks(Context& context, const TokenChunks& chunks, const Tensor& x,
                     const MlpWeights& weights, const Residual& residual, const Tensor& kept) {
  const auto activate = [&device = context.device, kind = weights.activation, clamp = weights.clamp,
                         up = column_parallel_chunks(context, chunks, x, weights.up, kept)](
                            int64_t chunk) -> GemmOperand {
    const Tensor input = up(chunk);
    Tensor out = device.empty(input.type(), activated_shape(kind, input));
    launch(device, ActivationForward{kind, input, out, clamp});
    return out;
  };
  return row_parallel_chunks(context, chunks, activate, weights.down, residual);
}

/// Returns the result, if it is needed, and what the backward pass needs.
std::pair<Tensor, MlpActivation> mlp_forward(Context& context, const Value& x,
                                             const MlpWeights& weights, const Residual& residual) {
  const auto chunks = TokenChunks::of_stream(context, x.tensor.rows());
  if (chunks.count() > 1 && !context.fp8 && context.tape.needs_result()) {
    const Tensor kept = context.tape.records()
                            ? empty_column_parallel_result(context, chunks, weights.up)
                            : Tensor();
    return {mlp_in_chunks(context, chunks, x.tensor, weights, residual, kept), {weights, kept}};
  }
  MlpActivation activation(weights, column_parallel_forward(context, x, weights.up));
  const GemmOperand activated = activation.forward(context, weights.down);
  if (!context.tape.needs_result()) return {Tensor(), activation};
  return {row_parallel_forward(context, activated, weights.down, residual), activation};
}

}  // namespace

// In the backward pass, the second layer's weight gradient overlaps with the first layer's
// collective. The first layer's is left for attention, which has too little work of its own.
Value mlp(Context& context, const Value& x, const MlpWeights& weights, const Residual& residual) {
  auto [result, kept] = mlp_forward(context, x, weights, residual);
  Value out{std::move(result)};
  context.tape.record(
      out, [&context, saved = weights.up.input_to_save(x), activation = std::move(kept), weights,
            through_residual = ResidualBackward(residual)](const Tensor& incoming) {
        LinearWeights up = weights.up;
        LinearWeights down = weights.down;
        auto [gradient, activated_gradient] = through_residual(context, incoming, down);
        const LoraBackward lora(context.device, down.lora.get(), tensor_in(gradient));
        lora.add_input_gradient(activated_gradient);
        const auto [up_gradient, down_input] =
            activation.backward(context, std::exchange(activated_gradient, {}), up);
        weight_gradients(context, gradient, down_input, down, When::kDuringNextCollective);
        lora.add_weight_gradients(tensor_in(down_input));
        column_parallel_backward(context, up_gradient, saved, up, When::kDuringNextCollective);
      });
  return out;
}

}  // namespace megalith
