#include "ops/core/mlp.h"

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
    if (down.is_fp8(context)) {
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

}  // namespace

Value mlp(Context& context, const Value& x, const MlpWeights& weights, const Residual& residual) {
  MlpActivation activation(weights, column_parallel_forward(context, x, weights.up));
  const GemmOperand activated = activation.forward(context, weights.down);
  Value out;
  if (context.tape.needs_result())
    out.tensor = row_parallel_forward(context, activated, weights.down, residual);

  context.tape.record(out, [&context, saved = x.to_save(), activation, weights,
                            through_residual = ResidualBackward(residual)](const Tensor& incoming) {
    LinearWeights up = weights.up;
    LinearWeights down = weights.down;
    const GemmOperand gradient =
        gradient_operand(context, through_residual(context, incoming, &down), down);
    const auto [up_gradient, down_input] =
        activation.backward(context, input_gradient(context, gradient, down), up);
    weight_gradients(context, gradient, down_input, down);
    column_parallel_backward(context, up_gradient, saved, up);
  });
  return out;
}

}  // namespace megalith
