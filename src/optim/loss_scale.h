// The factor on the loss that keeps small fp16 gradients from vanishing.
#pragma once

#include <cstdint>

namespace megalith {

/// DeepSpeed's rule is the one that it has under ZeRO. After an overflow it waits one step longer
/// than Megatron's before it doubles, and it ends the run where it would halve the least scale.
enum class LossScaleRule { kMegatron, kDeepSpeed };

struct LossScaling {
  bool is_dynamic = false;
  double initial = 1;
  double minimum = 1;
  int64_t window = 1000;   ///< Clean steps in a row after which the scale doubles.
  int64_t hysteresis = 2;  ///< From this overflow on since it last doubled, each one halves it.
  bool counts_consecutive_overflows = false;  ///< Any clean step then starts that count anew.
  LossScaleRule rule = LossScaleRule::kMegatron;
};

struct LossScale {
  double value = 1;
  int64_t clean_steps = 0;
  int64_t overflows = 0;

  /// Whether another overflow could still be answered with a lower scale.
  bool can_decrease(const LossScaling& scaling) const {
    return scaling.is_dynamic && value > scaling.minimum;
  }

  void update(const LossScaling& scaling, bool overflowed);
};

}  // namespace megalith
