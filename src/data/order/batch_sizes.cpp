#include "data/order/batch_sizes.h"

#include <algorithm>
#include <ranges>

namespace megalith {

int64_t BatchSizes::after(int64_t consumed) const {
  if (!ramp || ramp->start == global || consumed > ramp->samples) return global;
  // In Megatron's floating point, so that the same iterations have the same sizes.
  const int64_t steps = (global - ramp->start) / ramp->step;
  const double interval = static_cast<double>(ramp->samples) / static_cast<double>(steps);
  return ramp->start + ramp->step * static_cast<int64_t>(static_cast<double>(consumed) / interval);
}

int64_t BatchSizes::batches_between(int64_t consumed, int64_t total) const {
  int64_t batches = 0;
  for (int64_t size = after(consumed); size <= total - consumed; size = after(consumed)) {
    const auto fitting = std::views::iota(int64_t{0}, (total - consumed) / size);
    const auto has_size = [&](int64_t i) { return after(consumed + i * size) == size; };
    const auto count =
        static_cast<int64_t>(std::ranges::partition_point(fitting, has_size) - fitting.begin());
    batches += count;
    consumed += count * size;
  }
  return batches;
}

}  // namespace megalith
