#include "ops/core/gemms.h"

#include <utility>

#include "kernels/gemm.h"
#include "kernels/sum.h"
#include "ops/parallel/token_chunks.h"

namespace megalith {
namespace {

constexpr DType kForwardType = DType::kE4M3;
constexpr DType kGradientType = DType::kE5M2;

Fp8Matrix in_fp8(Device& device, const GemmOperand& x, DType type, Fp8Matrix::Copies copies) {
  const Tensor* plain = std::get_if<Tensor>(&x);
  if (plain == nullptr) return std::get<Fp8Matrix>(x);
  const ToFp8 cast{*plain, Fp8Matrix::empty(device, type, plain->shape(), copies)};
  launch(device, cast);
  return cast.out;
}

/// It has as many rows as x.
Tensor empty_result(Device& device, const GemmOperand& x, const Tensor& weight, int64_t columns) {
  return device.empty(weight.type(), {tensor_in(x).rows(), columns});
}

void fp8_weight_gradients(Device& device, const GemmOperand& gradient, const GemmOperand& x,
                          const LinearWeights& weights) {
  const Fp8Matrix a = in_fp8(device, gradient, kGradientType, Fp8Matrix::kTransposed);
  if (const Destination sum = weights.weight->gradient(); sum.tensor) {
    const Fp8Matrix b = in_fp8(device, x, kForwardType, Fp8Matrix::kTransposed);
    const Gemm gemm{.a = a.transposed, .b = b.transposed, .transpose_b = true, .c = sum};
    launch(device, Fp8Gemm{gemm, a.scale, b.scale});
  }
  if (const Destination sum = gradient_of(weights.bias); sum.tensor)
    launch(device, SumFp8Columns{.x = a, .sums = sum});
}

}  // namespace

Fp8Matrix empty_fp8_input(Context& context, Shape shape) {
  return Fp8Matrix::empty(context.device, kForwardType, shape,
                          context.tape.records() ? Fp8Matrix::kBoth : Fp8Matrix::kValues);
}

Fp8Matrix empty_fp8_gradient(Context& context, Shape shape) {
  return Fp8Matrix::empty(context.device, kGradientType, shape, Fp8Matrix::kBoth);
}

GemmOperand gradient_operand(Context& context, const Tensor& gradient,
                             const LinearWeights& weights) {
  if (!weights.takes_casts(context)) return gradient;
  return in_fp8(context.device, gradient, kGradientType, Fp8Matrix::kBoth);
}

Tensor project(Context& context, const GemmOperand& x, const LinearWeights& weights,
               Epilogue epilogue) {
  const Tensor weight = weights.weight->value();
  if (!epilogue.out) epilogue.out = empty_result(context.device, x, weight, weight.rows());
  const GemmOperand input = input_operand(context, x, weights);
  project(context.device, input, weight_operand(context, weights), epilogue);
  LoraForward(context.device, weights.lora.get()).add_result(tensor_in(x), epilogue.out);
  return epilogue.out;
}

GemmOperand input_operand(Context& context, const GemmOperand& x, const LinearWeights& weights) {
  if (!weights.is_fp8(context)) return x;
  return in_fp8(context.device, x, kForwardType, Fp8Matrix::kValues);
}

GemmOperand weight_operand(Context& context, const LinearWeights& weights) {
  Tensor weight = weights.weight->value();
  if (!weights.is_fp8(context)) return weight;
  return weights.weight->unit().fp8_weights.of(context.device, weight, Fp8Matrix::kValues);
}

void project(Device& device, const GemmOperand& x, const GemmOperand& weight,
             const Epilogue& epilogue) {
  const auto& [bias, residual, out] = epilogue;
  const Gemm gemm{.a = tensor_in(x),
                  .b = tensor_in(weight),
                  .transpose_b = true,
                  .c = {out},
                  .bias = bias,
                  .residual = residual};
  if (std::holds_alternative<Tensor>(weight)) return launch(device, gemm);
  launch(device, Fp8Gemm{gemm, std::get<Fp8Matrix>(x).scale, std::get<Fp8Matrix>(weight).scale});
}

const Tensor& tensor_in(const GemmOperand& x) {
  const Tensor* plain = std::get_if<Tensor>(&x);
  return plain != nullptr ? *plain : std::get<Fp8Matrix>(x).values;
}

Tensor input_gradient(Context& context, const GemmOperand& gradient, const LinearWeights& weights,
                      Tensor out) {
  Device& device = context.device;
  const Tensor weight = weights.weight->value();
  if (!out) out = empty_result(device, gradient, weight, weight.columns());
  if (weights.is_fp8(context)) {
    const Fp8Matrix a = in_fp8(device, gradient, kGradientType, Fp8Matrix::kValues);
    const Fp8Matrix& b =
        weights.weight->unit().fp8_weights.of(device, weight, Fp8Matrix::kTransposed);
    const Gemm gemm{.a = a.values, .b = b.transposed, .transpose_b = true, .c = {out}};
    launch(device, Fp8Gemm{gemm, a.scale, b.scale});
  } else {
    launch(device, Gemm{.a = std::get<Tensor>(gradient), .b = weight, .c = {out}});
  }
  return out;
}

Destination take_bias_gradient(Context& context, LinearWeights& weights) {
  if (weights.is_fp8(context) || context.tape.defers()) return {};
  return gradient_of(std::exchange(weights.bias, nullptr));
}

void plain_weight_gradients(Device& device, const Tensor& gradient, const Tensor& x,
                            const LinearWeights& weights) {
  if (const Destination sum = weights.weight->gradient(); sum.tensor)
    launch(device, Gemm{.a = gradient, .transpose_a = true, .b = x, .c = sum});
  if (const Destination sum = gradient_of(weights.bias); sum.tensor)
    launch(device, SumColumns{.x = gradient, .sums = sum});
}

void weight_gradients(Context& context, const GemmOperand& gradient, const GemmOperand& x,
                      const LinearWeights& weights, When when) {
  if (!weights.is_trained()) return;
  auto work = [&context, gradient, x, weights] {
    if (weights.is_fp8(context)) return fp8_weight_gradients(context.device, gradient, x, weights);
    plain_weight_gradients(context.device, std::get<Tensor>(gradient), std::get<Tensor>(x),
                           weights);
  };
  if (when == When::kDuringNextCollective && overlaps_collectives(context))
    return context.tape.hold_back(std::move(work));
  context.tape.run_or_defer(std::move(work));
}

}  // namespace megalith
