#include "kernels/lamb.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/lamb.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/totals-inl.h"
#include "kernels/cpu/update-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

class Direction {
 public:
  explicit Direction(const LambOperands& operands)
      : inside_(operands.has_epsilon_inside_root ? operands.epsilon : 0),
        outside_(operands.epsilon - inside_),
        decay_(operands.update.decayed > 0 ? read_scalars(operands.update).weight_decay : 0) {}

  HWY_INLINE Floats operator()(Floats weights, Floats m, Floats v) const {
    return hn::MulAdd(splat(decay_), weights, m / (hn::Sqrt(v + splat(inside_)) + splat(outside_)));
  }

 private:
  float inside_;
  float outside_;
  float decay_;
};

void lamb_moments(CpuDevice& device, const LambMoments& call) {
  const LambOperands& operands = call.operands;
  const std::optional<float> found = gradient_factor(operands.update);
  if (!found) return;
  const float factor = *found;
  const MovingAverage mean(call.beta1);
  const MovingAverage mean_square(call.beta2);
  const Direction direction(operands);
  const auto terms = [&](int64_t first, int64_t count) HWY_ATTR {
    const Row gradient(operands.update.gradient.data<float>(0, first), count);
    const Row master(operands.update.master.data<float>(0, first), count);
    const Row first_moment(operands.first_moment.data<float>(0, first), count);
    const Row second_moment(operands.second_moment.data<float>(0, first), count);
    const Row kept(call.direction, 0, first, count);
    Floats of_weights = splat(0);
    Floats of_direction = splat(0);
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats g = gradient.load(i) * splat(factor);
      const Floats m = mean(first_moment.load(i), g);
      const Floats v = mean_square(second_moment.load(i), g * g);
      first_moment.store(i, m);
      second_moment.store(i, v);
      const Floats weights = master.load(i);
      const Floats u = direction(weights, m, v);
      if (kept) kept.store(i, u);
      of_weights = hn::MulAdd(weights, weights, of_weights);
      of_direction = hn::MulAdd(u, u, of_direction);
    }
    return std::array{sum_of(of_weights), sum_of(of_direction)};
  };
  add_to_totals<2>(device, operands.first_moment.size(), call.squared_norms.data<double>(), terms);
}

void lamb_update(CpuDevice& device, const LambUpdate& call) {
  const LambOperands& operands = call.operands;
  const float step =
      call.limits.step(read_scalars(operands.update), call.squared_norms.data<double>());
  const Direction direction(operands);
  update(device, operands.update, [&](int64_t first, int64_t count, float) HWY_ATTR {
    const Row first_moment(operands.first_moment.data<float>(0, first), count);
    const Row second_moment(operands.second_moment.data<float>(0, first), count);
    return [=](int64_t i, Floats weights, Floats) HWY_ATTR {
      const Floats u = direction(weights, first_moment.load(i), second_moment.load(i));
      return hn::NegMulAdd(splat(step), u, weights);
    };
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(LambMoments, lamb_moments)
MEGALITH_DISPATCH(LambUpdate, lamb_update)
}  // namespace megalith
#endif
