#include "ops/gemms.h"

#include <utility>

#include "kernels/gemm.h"
#include "kernels/sum.h"

namespace megalith {
namespace {

constexpr DType kForwardType = DType::kE4M3;
constexpr DType kGradientType = DType::kE5M2;

Fp8Matrix in_fp8(Device& device, const Factor& x, DType type, Fp8Matrix::Copies copies) {
  const Tensor* plain = std::get_if<Tensor>(&x);
  if (plain == nullptr) return std::get<Fp8Matrix>(x);
  const ToFp8 cast{*plain, Fp8Matrix::empty(device, type, plain->shape(), copies)};
  launch(device, cast);
  return cast.out;
}

/// A row for each of x's.
Tensor empty_result(Device& device, const Factor& x, const Tensor& weight, int64_t columns) {
  const Tensor* plain = std::get_if<Tensor>(&x);
  const int64_t rows = (plain != nullptr ? *plain : std::get<Fp8Matrix>(x).values).rows();
  return device.empty(weight.type(), {rows, columns});
}

void plain_weight_gradients(Device& device, const Tensor& gradient, const Tensor& x,
                            const Linear& weights) {
  launch(device, Gemm{.a = gradient, .transpose_a = true, .b = x, .c = weights.weight->gradient()});
  if (weights.bias != nullptr)
    launch(device, SumColumns{.x = gradient, .sums = weights.bias->gradient()});
}

void fp8_weight_gradients(Device& device, const Factor& gradient, const Factor& x,
                          const Linear& weights) {
  const Fp8Matrix a = in_fp8(device, gradient, kGradientType, Fp8Matrix::kTransposed);
  const Fp8Matrix b = in_fp8(device, x, kForwardType, Fp8Matrix::kTransposed);
  const Gemm product{
      .a = a.transposed, .b = b.transposed, .transpose_b = true, .c = weights.weight->gradient()};
  launch(device, Fp8Gemm{product, a.scale, b.scale});
  if (weights.bias != nullptr)
    launch(device, SumFp8Columns{.x = a, .sums = weights.bias->gradient()});
}

}  // namespace

Fp8Matrix empty_fp8_input(Context& context, Shape shape) {
  return Fp8Matrix::empty(context.device, kForwardType, shape,
                          context.tape.records() ? Fp8Matrix::kBoth : Fp8Matrix::kValues);
}

Fp8Matrix empty_fp8_gradient(Context& context, Shape shape) {
  return Fp8Matrix::empty(context.device, kGradientType, shape, Fp8Matrix::kBoth);
}

Factor gradient_factor(Context& context, const Tensor& gradient, const Linear& weights) {
  if (!weights.is_fp8(context)) return gradient;
  return in_fp8(context.device, gradient, kGradientType, Fp8Matrix::kBoth);
}

Tensor project(Context& context, const Factor& x, const Linear& weights, Ending ending) {
  Device& device = context.device;
  const Tensor weight = weights.weight->value();
  if (!ending.out) ending.out = empty_result(device, x, weight, weight.rows());
  const auto product = [&](const Tensor& a, const Tensor& b) {
    return Gemm{a, false, b, true, {ending.out}, ending.bias, ending.residual};
  };
  if (weights.is_fp8(context)) {
    const Fp8Matrix a = in_fp8(device, x, kForwardType, Fp8Matrix::kValues);
    const Fp8Matrix& b = weights.weight->unit().fp8_weights.of(device, weight, Fp8Matrix::kValues);
    launch(device, Fp8Gemm{product(a.values, b.values), a.scale, b.scale});
  } else {
    launch(device, product(std::get<Tensor>(x), weight));
  }
  return ending.out;
}

Tensor input_gradient(Context& context, const Factor& gradient, const Linear& weights, Tensor out) {
  Device& device = context.device;
  const Tensor weight = weights.weight->value();
  if (!out) out = empty_result(device, gradient, weight, weight.columns());
  if (weights.is_fp8(context)) {
    const Fp8Matrix a = in_fp8(device, gradient, kGradientType, Fp8Matrix::kValues);
    const Fp8Matrix& b =
        weights.weight->unit().fp8_weights.of(device, weight, Fp8Matrix::kTransposed);
    const Gemm product{.a = a.values, .b = b.transposed, .transpose_b = true, .c = {out}};
    launch(device, Fp8Gemm{product, a.scale, b.scale});
  } else {
    launch(device, Gemm{.a = std::get<Tensor>(gradient), .b = weight, .c = {out}});
  }
  return out;
}

Destination take_bias_gradient(Context& context, Linear& weights) {
  if (weights.is_fp8(context) || context.tape.defers()) return {};
  return gradient_of(std::exchange(weights.bias, nullptr));
}

void weight_gradients(Context& context, const Factor& gradient, const Factor& x,
                      const Linear& weights) {
  context.tape.run_or_defer([&context, gradient, x, weights] {
    if (weights.is_fp8(context)) return fp8_weight_gradients(context.device, gradient, x, weights);
    plain_weight_gradients(context.device, std::get<Tensor>(gradient), std::get<Tensor>(x),
                           weights);
  });
}

}  // namespace megalith
