#include "optim/loss_scale.h"

#include <algorithm>

#include "base/error.h"

namespace megalith {

void LossScale::update(const LossScaling& scaling, bool overflowed) {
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
        "the gradient overflows at the minimum loss scale, {}; try a lower --min-loss-scale, a "
        "lower "
        "--lr, or --bf16",
        value);
  }
  value = std::max(value / 2, scaling.minimum);
}

}  // namespace megalith
