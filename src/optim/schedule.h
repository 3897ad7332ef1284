// The learning rate as a function of the samples in the updates that were applied so far.
#pragma once

#include <cstdint>

namespace megalith {

enum class DecayStyle { kConstant, kLinear, kCosine, kInverseSquareRoot };

struct Schedule {
  DecayStyle style = DecayStyle::kLinear;
  double peak = 0;
  double floor = 0;
  double warmup_samples = 0;  ///< Not a whole number if it was given as a fraction.
  double decay_samples = 0;   ///< From the start, so the warm-up is part of it.

  /// Megatron's formulas, in its order of operations: the digits equal those in its logs.
  double rate(int64_t samples) const;
};

}  // namespace megalith
