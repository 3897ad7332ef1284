#include "train/step_sync.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

namespace megalith {

StepSync::Answer StepSync::call(int64_t iteration, const std::function<void()>& action,
                                const Work& work) {
  const Failure failure = attempt(action);
  const std::optional<Stop> stop = rules_.check(iteration);
  const bool has_news = failure || is_news(stop) || device_.memory().peak > peak_memory_bytes_;
  const ForwardFlops& flops = work.flops;
  std::array sums{flops.projections,          flops.attention,     flops.mlps, flops.heads,
                  work.is_saving ? 1.0 : 0.0, has_news ? 1.0 : 0.0};
  world_.add_up(sums);
  const auto [projections, attention, mlps, heads, ranks_saving, ranks_with_news] = sums;
  return {ranks_with_news > 0 ? share_news(failure, stop) : Failure(),
          {{projections, attention, mlps, heads}, ranks_saving > 0}};
}

void StepSync::fail_together(const Failure& failure) {
  has_failed_together_ = true;
  raise_again(failure);
}

void StepSync::fail_for_data(const Failure& failure) {
  has_failed_for_data_ = true;
  fail_together(failure);
}

bool StepSync::is_news(const std::optional<Stop>& stop) const {
  return stop && (!stop_ || stop->cause < stop_->cause);
}

Failure StepSync::share_news(const Failure& failure, const std::optional<Stop>& stop) {
  Json own{{"failure", to_text(failure, world_)}, {"peak", device_.memory().peak}};
  if (stop) own.update({{"cause", stop->cause}, {"message", stop->message}});
  std::vector<std::string> failures;
  for (const std::string& text : world_.exchange(to_json_line(own))) {
    const Json news = Json::parse(text);
    failures.push_back(news.at("failure"));
    peak_memory_bytes_ = std::max(peak_memory_bytes_, news.at("peak").get<int64_t>());
    if (!news.contains("cause")) continue;
    const Stop told{news.at("cause"), news.at("message")};
    if (is_news(told)) stop_ = told;
  }
  return failure_of_job(failures);
}

}  // namespace megalith
