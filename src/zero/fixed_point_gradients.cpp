#include "zero/fixed_point_gradients.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/fixed_point.h"

namespace megalith {
namespace {

// These apply to the unscaled gradient. The first range has steps of 4e-15, far below Adam's
// epsilon. It holds a micro-batch's mean gradient up to 8192, divided by the ranks that share it.
constexpr int kFractionBits = 48;
constexpr int kBitsPerRange = 24;

constexpr int kLargestExponent = 120;  // The scale and its inverse are normal fp32 numbers.

}  // namespace

// Nothing here may depend on the data-parallel size.
void FixedPointGradients::begin(const Step& step) {
  step_ = step;
  const int exponent = kFractionBits - step.range * kBitsPerRange - std::ilogb(step.loss_scale);
  scale_ = std::ldexp(1.0F, std::clamp(exponent, -kLargestExponent, kLargestExponent));
  // Each of a micro-batch's three tasks may give a term, and no sum may reach 2^63.
  const int64_t passes = step.micro_batches * mesh_.replicas.size() * mesh_.tensor.size();
  limit_ = 0x1p61F / static_cast<float>(passes);
}

void FixedPointGradients::collect(Unit& unit) {
  if (unit.has_gradient()) add(unit);
}

Tensor FixedPointGradients::take(Unit& unit) {
  if (unit.has_gradient() || !sums_[&unit]) add(unit);
  return std::exchange(sums_[&unit], {});
}

void FixedPointGradients::add(Unit& unit) {
  const Tensor term = unit.finish_gradient(/*keep=*/false);
  if (step_.observer) step_.observer(unit, term);
  Tensor& sum = sums_[&unit];
  const Write write = sum ? Write::kAdd : Write::kOverwrite;
  if (!sum) sum = device_.empty(DType::kI64, term.shape());
  launch(device_,
         ToFixedPoint{term, {sum, write}, scale_, limit_, step_.overflow, step_.non_finite});
}

void FixedPointGradients::to_floats(const Tensor& sum, const Tensor& gradient) const {
  launch(device_, FromFixedPoint{sum, gradient, scale_});
}

}  // namespace megalith
