#include "kernels/muon.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/muon.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/update-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

void muon_momentum(CpuDevice& device, const MuonMomentum& call) {
  const std::optional<float> found = gradient_factor(call.operands);
  if (!found) return;
  const float factor = *found;
  const MovingAverage mean(call.momentum);
  for_runs(device, call.direction.shape(), [&](int64_t, int64_t first, int64_t count) HWY_ATTR {
    const Row gradient(call.operands.gradient.data<float>(0, first), count);
    const Row first_moment(call.first_moment.data<float>(0, first), count);
    const Row direction(call.direction, 0, first, count);
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats g = gradient.load(i) * splat(factor);
      const Floats m = mean(first_moment.load(i), g);
      first_moment.store(i, m);
      direction.store(i, call.is_nesterov ? mean(m, g) : m);
    }
  });
}

void divide_by_norm(CpuDevice& device, const DivideByNorm& call) {
  const double norm = std::sqrt(*call.squared_norm.data<double>());
  const auto factor = static_cast<float>(1 / (norm + DivideByNorm::kEpsilon));
  for_rows(device, call.x.shape(), [&](int64_t row) HWY_ATTR {
    const Row x(call.x, row);
    for (int64_t i = 0; i < x.size(); i += kLanes) x.store(i, x.load(i) * splat(factor));
  });
}

void matrix_polynomial(CpuDevice& device, const MatrixPolynomial& call) {
  for_rows(device, call.x.shape(), [&](int64_t row) HWY_ATTR {
    const Row x(call.x, row);
    const Row square(call.square, row);
    for (int64_t i = 0; i < x.size(); i += kLanes) {
      const auto on_diagonal = hn::Eq(hn::Iota(kFloats, 0), splat(static_cast<float>(row - i)));
      const Floats lower = hn::MulAdd(splat(call.linear), x.load(i),
                                      hn::IfThenElseZero(on_diagonal, splat(call.constant)));
      x.store(i, hn::MulAdd(splat(call.quadratic), square.load(i), lower));
    }
  });
}

void muon_update(CpuDevice& device, const MuonUpdate& call) {
  const float lr = read_scalars(call.operands).learning_rate;
  update(device, call.operands, [&](int64_t first, int64_t count, float decay) HWY_ATTR {
    const Row direction(call.direction, 0, first, count);
    const float shrink = 1 - lr * decay;
    return [=](int64_t i, Floats weights, Floats) HWY_ATTR {
      return hn::NegMulAdd(splat(lr), direction.load(i), weights * splat(shrink));
    };
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(MuonMomentum, muon_momentum)
MEGALITH_DISPATCH(DivideByNorm, divide_by_norm)
MEGALITH_DISPATCH(MatrixPolynomial, matrix_polynomial)
MEGALITH_DISPATCH(MuonUpdate, muon_update)
}  // namespace megalith
#endif
