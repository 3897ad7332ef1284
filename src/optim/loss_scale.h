// Loss scaling, which keeps small fp16 gradients from underflowing.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/error.h"

namespace megalith {

/// kDeepSpeed follows DeepSpeed's ZeRO optimizers. After an overflow it waits one step longer than
/// Megatron before doubling, and an overflow at the minimum scale ends the run.
enum class LossScaleRule { kMegatron, kDeepSpeed };

struct LossScaling {
  bool is_dynamic = false;
  double initial = 1;
  double minimum = 1;
  int64_t window = 1000;   ///< The scale doubles after this many steps without an overflow.
  int64_t hysteresis = 2;  ///< Overflows since the last doubling before each one halves it.
  bool counts_consecutive_overflows = false;  ///< A step without one then resets that count.
  LossScaleRule rule = LossScaleRule::kMegatron;
};

struct LossScale {
  double value = 1;
  int64_t clean_steps = 0;
  int64_t overflows = 0;

  /// Whether another overflow could still lower the scale.
  bool can_decrease(const LossScaling& scaling) const {
    return scaling.is_dynamic && value > scaling.minimum;
  }

  void update(const LossScaling& scaling, bool overflowed) {
    if (!scaling.is_dynamic) return;
    const bool is_deepspeed = scaling.rule == LossScaleRule::kDeepSpeed;
    if (!overflowed) {
      if (scaling.counts_consecutive_overflows) overflows = 0;
      const int64_t delay = is_deepspeed ? 1 : 0;
      if (++clean_steps - delay >= scaling.window) *this = {value * 2, delay};
      return;
    }
    clean_steps = 0;
    if (++overflows < scaling.hysteresis) return;
    if (is_deepspeed && !can_decrease(scaling)) {
      fail(
          "the gradient overflows at the minimum loss scale, {}; try a lower --min-loss-scale, "
          "a lower --lr, or --bf16",
          value);
    }
    value = std::max(value / 2, scaling.minimum);
  }
};

}  // namespace megalith
