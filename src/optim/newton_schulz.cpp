#include "optim/newton_schulz.h"

#include <algorithm>
#include <utility>

#include "kernels/gemm.h"
#include "kernels/muon.h"
#include "kernels/sum.h"
#include "optim/totals.h"

namespace megalith {
namespace {

// Each singular value s becomes s (a + b s^2 + c s^4). These are the coefficients of
// torch.optim.Muon: steep at 0, at the price of leaving values between 0.7 and 1.2.
constexpr double kConstant = 3.4445;
constexpr double kLinear = -4.7750;
constexpr double kQuadratic = 2.0315;

}  // namespace

Tensor orthogonalise(Device& device, Tensor x, int64_t steps, double scale) {
  const Tensor squared_norm = zero_totals(device, {1, 1});
  launch(device, SumAll{.x = x, .squares = true, .total = squared_norm});
  launch(device, DivideByNorm{x, squared_norm});

  const bool is_tall = x.rows() > x.columns();
  const int64_t side = std::min(x.rows(), x.columns());
  const Tensor gram = device.empty(x.type(), {side, side});
  const Tensor square = device.empty(DType::kF32, gram.shape());
  Tensor next = device.empty_like(x);
  for (int64_t step = 1; step <= steps; ++step) {
    const auto scaled = [&](double term) {
      return static_cast<float>(step == steps ? scale * term : term);
    };
    launch(device,
           Gemm{.a = x, .transpose_a = is_tall, .b = x, .transpose_b = !is_tall, .c = {gram}});
    launch(device, Gemm{.a = gram, .b = gram, .c = {square}});
    launch(device,
           MatrixPolynomial{gram, square, scaled(kConstant), scaled(kLinear), scaled(kQuadratic)});
    launch(device, Gemm{.a = is_tall ? x : gram, .b = is_tall ? gram : x, .c = {next}});
    std::swap(x, next);
  }
  return x;
}

double newton_schulz_cost(Shape shape) {
  const auto side = static_cast<double>(std::min(shape.rows, shape.columns));
  return side * (2 * static_cast<double>(shape.size()) + side * side);
}

}  // namespace megalith
