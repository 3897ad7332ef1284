#include "train/step_sync.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

namespace megalith {

StepSync::Answer StepSync::call(int64_t iteration, const std::function<void()>& action,
                                const Work& work) {
  const Failure failure = attempt(action);
  const std::optional<Stop> stop = rules_.check(iteration);
  const bool has_event = failure || is_new_stop(stop) || device_.memory().peak > peak_memory_bytes_;
  const ForwardFlops& flops = work.flops;
  std::array sums{flops.projections,          flops.attention,      flops.mlps, flops.heads,
                  work.is_saving ? 1.0 : 0.0, has_event ? 1.0 : 0.0};
  world_.add_up(sums);
  const auto [projections, attention, mlps, heads, ranks_saving, ranks_with_events] = sums;
  return {ranks_with_events > 0 ? exchange_events(failure, stop) : Failure(),
          {{projections, attention, mlps, heads}, ranks_saving > 0}};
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

Failure StepSync::exchange_events(const Failure& failure, const std::optional<Stop>& stop) {
  Json own{{"failure", serialize_failure(failure, world_)}, {"peak", device_.memory().peak}};
  if (stop) own.update({{"cause", stop->cause}, {"message", stop->message}});
  std::vector<std::string> failures;
  for (const std::string& text : world_.exchange(to_json_line(own))) {
    const Json event = Json::parse(text);
    failures.push_back(event.at("failure"));
    peak_memory_bytes_ = std::max(peak_memory_bytes_, event.at("peak").get<int64_t>());
    if (!event.contains("cause")) continue;
    const Stop reported{event.at("cause"), event.at("message")};
    if (is_new_stop(reported)) stop_ = reported;
  }
  return failure_of_job(failures);
}

}  // namespace megalith
