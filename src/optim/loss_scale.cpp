#include "optim/loss_scale.h"

#include <algorithm>

namespace megalith {

void LossScale::update(const LossScaling& rule, bool overflowed) {
  if (!rule.is_dynamic) return;
  if (overflowed) {
    clean_steps = 0;
    if (++overflows >= rule.hysteresis) value = std::max(value / 2, rule.least);
  } else if (++clean_steps >= rule.window) {
    *this = {.value = value * 2};
  }
}

}  // namespace megalith
