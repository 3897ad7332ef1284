#include "optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace megalith {

double Schedule::rate(int64_t samples) const {
  const auto n = static_cast<double>(samples);
  if (warmup_samples > 0 && n <= warmup_samples) return peak * n / warmup_samples;
  if (style == DecayStyle::kConstant) return peak;
  if (n > decay_samples) return floor;
  if (style == DecayStyle::kInverseSquareRoot) {
    return std::max(floor,
                    peak * std::sqrt(std::max(warmup_samples, 1.0)) / std::sqrt(std::max(n, 1.0)));
  }
  const double done = (n - warmup_samples) / (decay_samples - warmup_samples);
  const double left =
      style == DecayStyle::kLinear ? 1 - done : 0.5 * (std::cos(std::numbers::pi * done) + 1);
  return floor + left * (peak - floor);
}

}  // namespace megalith
