#include "comm/pulse.h"

#include <fmt/format.h>

#include <fstream>
#include <utility>

#include "base/machine.h"
#include "comm/failure.h"

namespace megalith {

void Heartbeat::enter(Activity activity, int64_t iteration) {
  tick();
  const std::scoped_lock lock(mutex_);
  activity_ = activity;
  iteration_ = iteration;
  brief_witness();
}

void Heartbeat::leave() {
  const std::scoped_lock lock(mutex_);
  activity_.reset();
  brief_witness();
}

std::string Heartbeat::during() const {
  const std::scoped_lock lock(mutex_);
  return describe_activity();
}

void Heartbeat::set_transport_check(std::function<std::string()> check) {
  const std::scoped_lock lock(mutex_);
  transport_check_ = std::move(check);
}

std::string Heartbeat::transport_fault() const {
  const std::scoped_lock lock(mutex_);
  return transport_check_ ? transport_check_() : "";
}

void Heartbeat::set_obituary(Obituary obituary) {
  const std::scoped_lock lock(mutex_);
  obituary_ = std::move(obituary);
  brief_witness();
}

void Heartbeat::write_obituary(std::string_view reason) const {
  const std::scoped_lock lock(mutex_);
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(obituary_.file, ignored)) return;
  std::ofstream(obituary_.file, std::ios::app) << obituary_.line(iteration_, reason) + '\n';
}

void Heartbeat::call_witness(std::string_view rank) {
  const std::scoped_lock lock(mutex_);
  who_ = fmt::format("rank {} on {}", rank, host_name());
  if (!witness_) witness_.emplace();
  brief_witness();
}

void Heartbeat::dismiss_witness() {
  const std::scoped_lock lock(mutex_);
  witness_.reset();
}

std::string Heartbeat::describe_activity() const {
  if (!activity_) return "";
  switch (*activity_) {
    case Activity::kStartUp:
      return "during start-up";
    case Activity::kStep:
      return fmt::format("during the step of iteration {}", iteration_ + 1);
    case Activity::kEvaluation:
      return fmt::format("during the evaluation at iteration {}", iteration_);
    case Activity::kSave:
      return fmt::format("during the save at iteration {}", iteration_);
  }
  return "";
}

void Heartbeat::brief_witness() const {
  if (!witness_) return;
  const std::string reason = with_activity(who_ + " was killed or crashed", describe_activity());
  witness_->leave(error_line(reason), obituary_.file,
                  obituary_.file.empty() ? "" : obituary_.line(iteration_, reason));
}

}  // namespace megalith
