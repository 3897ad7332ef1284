#include "kernels/update.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

UpdateScalars read_scalars(const UpdateOperands& operands) {
  UpdateScalars scalars;
  std::memcpy(&scalars, operands.scalars.data(), sizeof scalars);
  return scalars;
}

/// What every optimizer does around its rule. `rule_for(first, count, decay)` gives the function
/// from (offset, weights, gradient) to new weights for one run of elements.
template <class RuleFor>
void update(CpuDevice& device, const UpdateOperands& operands, const RuleFor& rule_for) {
  const double squared_norm = *operands.squared_norm.data<double>();
  if (!std::isfinite(squared_norm)) return;
  const UpdateScalars scalars = read_scalars(operands);
  const float factor = scalars.gradient_factor(squared_norm);
  const auto update_range = [&](int64_t start, int64_t end, float decay) HWY_ATTR {
    for_pieces(device, end - start, 4 * kTaskElements, [&](int64_t offset, int64_t count) HWY_ATTR {
      const int64_t first = start + offset;
      const Row gradient(operands.gradient.data<float>(0, first), count);
      const Row master(operands.master.data<float>(0, first), count);
      const Row rounded(operands.rounded, 0, first, count);
      const auto rule = rule_for(first, count, decay);
      for (int64_t i = 0; i < count; i += kLanes) {
        const Floats weights = rule(i, master.load(i), gradient.load(i) * splat(factor));
        master.store(i, weights);
        if (rounded) rounded.store(i, weights);
      }
    });
  };
  update_range(0, operands.decayed, scalars.weight_decay);
  update_range(operands.decayed, operands.master.size(), 0);
}

void adam_update(CpuDevice& device, const AdamUpdate& call) {
  const UpdateScalars scalars = read_scalars(call.operands);
  const float beta1 = call.beta1;
  const float beta2 = call.beta2;
  const float rest1 = 1 - call.beta1;
  const float rest2 = 1 - call.beta2;
  const float epsilon = call.epsilon;
  const float step = scalars.learning_rate * scalars.first_correction;
  update(device, call.operands, [&](int64_t first, int64_t count, float decay) HWY_ATTR {
    const Row first_moment(call.first_moment.data<float>(0, first), count);
    const Row second_moment(call.second_moment.data<float>(0, first), count);
    const float shrink = 1 - scalars.learning_rate * decay;
    return [=](int64_t i, Floats weights, Floats g) HWY_ATTR {
      const Floats m = hn::MulAdd(splat(beta1), first_moment.load(i), splat(rest1) * g);
      const Floats v = hn::MulAdd(splat(beta2), second_moment.load(i), splat(rest2) * g * g);
      first_moment.store(i, m);
      second_moment.store(i, v);
      const Floats root = hn::Sqrt(v * splat(scalars.second_correction)) + splat(epsilon);
      return hn::NegMulAdd(splat(step), m / root, weights * splat(shrink));
    };
  });
}

void sgd_update(CpuDevice& device, const SgdUpdate& call) {
  const float rate = read_scalars(call.operands).learning_rate;
  const float momentum = call.momentum;
  update(device, call.operands, [&](int64_t first, int64_t count, float decay) HWY_ATTR {
    const Row velocity(call.velocity.data<float>(0, first), count);
    return [=](int64_t i, Floats weights, Floats g) HWY_ATTR {
      const Floats b =
          hn::MulAdd(splat(momentum), velocity.load(i), hn::MulAdd(splat(decay), weights, g));
      velocity.store(i, b);
      return hn::NegMulAdd(splat(rate), b, weights);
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
}  // namespace megalith
#endif
