// The factor on the loss that keeps small fp16 gradients from vanishing, by Megatron's rule.
#pragma once

#include <cstdint>

namespace megalith {

struct LossScaling {
  bool is_dynamic = false;
  double initial = 1;
  double least = 1;
  int64_t window = 1000;   ///< Clean steps in a row after which the scale doubles.
  int64_t hysteresis = 2;  ///< From this overflow on since it last doubled, each one halves it.
};

struct LossScale {
  double value = 1;
  int64_t clean_steps = 0;
  int64_t overflows = 0;

  /// Whether another overflow could still be answered with a lower scale.
  bool can_fall(const LossScaling& rule) const { return rule.is_dynamic && value > rule.least; }

  void update(const LossScaling& rule, bool overflowed);
};

}  // namespace megalith
