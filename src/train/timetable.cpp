#include "train/timetable.h"

#include <algorithm>

namespace megalith {

bool Timetable::is_over(const Progress& progress) const {
  return skips_training || progress.iteration >= iterations ||
         (tokens && progress.consumed_tokens >= *tokens);
}

bool Timetable::passes_over_next(const Progress& progress) const {
  const auto holds = [&](const IterationRange& range) {
    return range.holds(progress.iteration + 1);
  };
  return std::ranges::any_of(skipped_ranges, holds) ||
         std::ranges::any_of(progress.spikes, holds, &Spike::iterations);
}

bool is_due(int64_t iteration, std::optional<int64_t> interval) {
  return interval && iteration % *interval == 0;
}

Moment moment_of(const Progress& progress) {
  return {progress.iteration, progress.training_data.samples, progress.consumed_tokens};
}

}  // namespace megalith
