#include "kernels/update.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/update-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

void adam_update(CpuDevice& device, const AdamUpdate& call) {
  const UpdateScalars scalars = read_scalars(call.operands);
  const MovingAverage mean(call.beta1);
  const MovingAverage mean_square(call.beta2);
  const float epsilon = call.epsilon;
  const float step = scalars.learning_rate * scalars.first_correction;
  update(device, call.operands, [&](int64_t first, int64_t count, float decay) HWY_ATTR {
    const Row first_moment(call.first_moment.data<float>(0, first), count);
    const Row second_moment(call.second_moment.data<float>(0, first), count);
    const float l2_decay = call.has_l2_decay ? decay : 0;
    const float shrink = 1 - scalars.learning_rate * (decay - l2_decay);
    return [=](int64_t i, Floats weights, Floats gradient) HWY_ATTR {
      const Floats g = hn::MulAdd(splat(l2_decay), weights, gradient);
      const Floats m = mean(first_moment.load(i), g);
      const Floats v = mean_square(second_moment.load(i), g * g);
      first_moment.store(i, m);
      second_moment.store(i, v);
      const Floats root = hn::Sqrt(v * splat(scalars.second_correction)) + splat(epsilon);
      return hn::NegMulAdd(splat(step), m / root, weights * splat(shrink));
    };
  });
}

void sgd_update(CpuDevice& device, const SgdUpdate& call) {
  const float lr = read_scalars(call.operands).learning_rate;
  const float momentum = call.momentum;
  update(device, call.operands, [&](int64_t first, int64_t count, float decay) HWY_ATTR {
    const Row velocity(call.velocity.data<float>(0, first), count);
    return [=](int64_t i, Floats weights, Floats g) HWY_ATTR {
      const Floats b =
          hn::MulAdd(splat(momentum), velocity.load(i), hn::MulAdd(splat(decay), weights, g));
      velocity.store(i, b);
      return hn::NegMulAdd(splat(lr), b, weights);
    };
  });
}

void lion_update(CpuDevice& device, const LionUpdate& call) {
  const float lr = read_scalars(call.operands).learning_rate;
  const MovingAverage blend(call.beta1);
  const MovingAverage mean(call.beta2);
  update(device, call.operands, [&](int64_t first, int64_t count, float decay) HWY_ATTR {
    const Row first_moment(call.first_moment.data<float>(0, first), count);
    const float shrink = 1 - lr * decay;
    return [=](int64_t i, Floats weights, Floats g) HWY_ATTR {
      const Floats m = first_moment.load(i);
      const Floats direction = blend(m, g);
      first_moment.store(i, mean(m, g));
      const Floats step =
          hn::IfThenZeroElse(hn::Eq(direction, splat(0)), hn::CopySign(splat(lr), direction));
      return hn::MulSub(weights, splat(shrink), step);
    };
  });
}

void adagrad_update(CpuDevice& device, const AdagradUpdate& call) {
  const float lr = read_scalars(call.operands).learning_rate;
  const float epsilon = call.epsilon;
  update(device, call.operands, [&](int64_t first, int64_t count, float decay) HWY_ATTR {
    const Row second_moment(call.second_moment.data<float>(0, first), count);
    return [=](int64_t i, Floats weights, Floats gradient) HWY_ATTR {
      const Floats g = hn::MulAdd(splat(decay), weights, gradient);
      const Floats v = hn::MulAdd(g, g, second_moment.load(i));
      second_moment.store(i, v);
      return hn::NegMulAdd(splat(lr), g / (hn::Sqrt(v) + splat(epsilon)), weights);
    };
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(AdamUpdate, adam_update)
MEGALITH_DISPATCH(SgdUpdate, sgd_update)
MEGALITH_DISPATCH(LionUpdate, lion_update)
MEGALITH_DISPATCH(AdagradUpdate, adagrad_update)
}  // namespace megalith
#endif
