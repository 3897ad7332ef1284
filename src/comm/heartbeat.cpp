#include "comm/heartbeat.h"

#include <fmt/format.h>

#include <utility>

namespace megalith {

std::string RankState::during() const {
  if (!activity) return "";
  switch (*activity) {
    case Activity::kStartUp:
      return "during start-up";
    case Activity::kStep:
      return fmt::format("during the step of iteration {}", iteration + 1);
    case Activity::kEvaluation:
      return fmt::format("during the evaluation at iteration {}", iteration);
    case Activity::kSave:
      return fmt::format("during the save at iteration {}", iteration);
  }
  return "";
}

void Heartbeat::enter(Activity activity, int64_t iteration) {
  tick();
  update([&] {
    state_.activity = activity;
    state_.iteration = iteration;
  });
}

void Heartbeat::leave() {
  update([&] { state_.activity.reset(); });
}

void Heartbeat::set_failure_log(FailureLog log) {
  update([&] { state_.failure_log = std::move(log); });
}

RankState Heartbeat::state() const {
  const std::scoped_lock lock(mutex_);
  return state_;
}

void Heartbeat::set_transport_check(std::function<std::string()> check) {
  const std::scoped_lock lock(mutex_);
  transport_check_ = std::move(check);
}

std::string Heartbeat::transport_fault() const {
  const std::scoped_lock lock(mutex_);
  return transport_check_ ? transport_check_() : "";
}

void Heartbeat::update(const std::function<void()>& change) {
  std::unique_lock lock(mutex_);
  change();
  lock.unlock();
  if (observer_) observer_();
}

}  // namespace megalith
