// What the optimizers' kernels share.
#if defined(MEGALITH_UPDATE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MEGALITH_UPDATE_INL
#undef MEGALITH_UPDATE_INL
#else
#define MEGALITH_UPDATE_INL
#endif

#include <cmath>
#include <optional>

#include "kernels/cpu/vectors-inl.h"
#include "kernels/update.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {

inline UpdateScalars read_scalars(const UpdateOperands& operands) {
  UpdateScalars scalars;
  std::memcpy(&scalars, operands.scalars.data(), sizeof scalars);
  return scalars;
}

/// The factor that unscales and clips the gradients; none if the update is skipped.
inline std::optional<float> gradient_factor(const UpdateOperands& operands) {
  const double squared_norm = *operands.squared_norm.data<double>();
  if (!std::isfinite(squared_norm)) return std::nullopt;
  return read_scalars(operands).gradient_factor(squared_norm);
}

/// An exponential moving average: beta * average + (1 - beta) * value.
class MovingAverage {
 public:
  explicit MovingAverage(double beta)
      : beta_(static_cast<float>(beta)), one_minus_beta_(static_cast<float>(1 - beta)) {}

  HWY_INLINE Floats operator()(Floats average, Floats value) const {
    return hn::MulAdd(splat(beta_), average, splat(one_minus_beta_) * value);
  }

 private:
  float beta_;
  float one_minus_beta_;
};

/// The loop that all optimizers share. `rule_for(first, count, decay)` returns the function from
/// (offset, weights, gradient) to new weights for one run of elements.
template <class RuleFor>
void update(CpuDevice& device, const UpdateOperands& operands, const RuleFor& rule_for) {
  const std::optional<float> found = gradient_factor(operands);
  if (!found) return;
  const float factor = *found;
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
  update_range(0, operands.decayed, read_scalars(operands).weight_decay);
  update_range(operands.decayed, operands.master.size(), 0);
}

}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
