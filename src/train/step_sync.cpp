#include "train/step_sync.h"

#include <algorithm>
#include <array>

#include "base/limits.h"

namespace megalith {

StepSync::Result StepSync::call(int64_t iteration, const std::function<void()>& action,
                                const Work& work) {
  const Failure failure = attempt(action);
  const std::optional<Stop> stop = rules_.check(iteration);
  const bool has_event = failure || is_new_stop(stop) || device_.memory().peak > peak_memory_bytes_;
  const ForwardFlops& flops = work.flops;
  std::array sums{flops.projections,    flops.attention,   flops.mlps,
                  flops.heads,          work.frozen_flops, work.is_saving ? 1.0 : 0.0,
                  has_event ? 1.0 : 0.0};
  world_.add_up(sums);
  const auto [projections, attention, mlps, heads, frozen, ranks_saving, ranks_with_events] = sums;
  return {ranks_with_events > 0 ? share_events(failure, stop) : Failure(),
          {{projections, attention, mlps, heads}, frozen, ranks_saving > 0}};
}

void StepSync::fail_together(const Failure& failure) {
  has_failed_together_ = true;
  rethrow(failure);
}

void StepSync::fail_for_data(const Failure& failure) {
  has_failed_for_data_ = true;
  fail_together(failure);
}

bool StepSync::is_new_stop(const std::optional<Stop>& stop) const {
  return stop && (!stop_ || stop->cause < stop_->cause);
}

Failure StepSync::share_events(const Failure& failure, const std::optional<Stop>& stop) {
  peak_memory_bytes_ = std::max(peak_memory_bytes_, world_.max(device_.memory().peak));
  if (world_.first_rank_where(is_new_stop(stop))) {
    const int64_t cause = stop ? static_cast<int64_t>(stop->cause) : kMaxCount;
    const int64_t first_cause = world_.min(cause);
    stop_ = {static_cast<StopCause>(first_cause),
             world_.first_non_empty(cause == first_cause ? stop->message : "")};
  }
  return failure_of_job(world_, failure);
}

}  // namespace megalith
