#include "train/stop_rules.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "cluster/stop_signals.h"

namespace megalith {

StopRules::StopRules(const Job& job, bool is_rank_0)
    : loop_(job.loop), first_iteration_(job.start.progress.iteration), is_rank_0_(is_rank_0) {
  // A job that saves nothing gains nothing by stopping early.
  if (is_rank_0 && !job.save_folder.empty() && !loop_.skips_training) time_limit_.emplace();
  set_deadline();
}

void StopRules::set_deadline() {
  const std::optional<TimeLimit> limit = time_limit_ ? time_limit_->take() : std::nullopt;
  if (!limit) return;
  const double left = limit->left.count();
  if (left <= 0) {
    return note("warning: {} gives a time limit that has passed, so it is ignored", limit->source);
  }
  const double margin = loop_.exit_margin_minutes ? 60 * *loop_.exit_margin_minutes
                                                  : std::clamp(left / 10, 2.0, 300.0);
  deadline_ = Clock::now() - loop_.start + Seconds(left - margin);
  note("{} leaves this job {:.1f} minutes; it will save and stop {:.1f} minutes before that",
       limit->source, left / 60, margin / 60);
}

bool StopRules::is_out_of_time() const {
  // A periodic save may come before the next iteration, and so before the last save.
  const Seconds needed(iteration_seconds_ + 2 * save_seconds_);
  return deadline_ && Clock::now() - loop_.start + needed > *deadline_;
}

std::optional<Stop> StopRules::check(int64_t iteration) const {
  using enum StopCause;
  if (const std::string_view name = caught_stop_signal(); !name.empty())
    return Stop{kSignal, fmt::format("exiting program after receiving {}.", name)};
  if (iteration > first_iteration_) {
    if (is_out_of_time()) return Stop{kTimeLimit, "exiting program before the job's time limit"};
    const double minutes = Seconds(Clock::now() - loop_.start).count() / 60;
    if (loop_.exit_minutes && minutes > *loop_.exit_minutes)
      return Stop{kDuration, fmt::format("exiting program after {} minutes", minutes)};
    if (is_due(iteration, loop_.exit_interval))
      return Stop{kInterval, fmt::format("exiting program at iteration {}", iteration)};
  }
  if (is_rank_0_ && !loop_.kill_switch.empty() && is_present(loop_.kill_switch)) {
    return Stop{kKillSwitch, fmt::format("Detected kill switch at {}, iteration={}. Exiting",
                                         loop_.kill_switch.string(), iteration)};
  }
  return std::nullopt;
}

void StopRules::allow_for_iteration(double seconds) {
  iteration_seconds_ = std::max(iteration_seconds_, seconds);
  set_deadline();
}

void StopRules::allow_for_save(double seconds) { save_seconds_ = std::max(save_seconds_, seconds); }

}  // namespace megalith
