// Why a run pauses before its end, as one rank sees it. StepSync makes the ranks agree.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "cluster/time_limit.h"
#include "train/job.h"

namespace megalith {

/// In order of precedence, which is Megatron's apart from the time limit.
enum class StopCause { kSignal, kTimeLimit, kDuration, kInterval, kKillSwitch };

struct Stop {
  StopCause cause;
  std::string message;

  /// Whether the job may be killed soon, so that an evaluation must not hold up the save.
  bool is_urgent() const { return cause <= StopCause::kTimeLimit; }
};

class StopRules {
 public:
  /// Only rank 0 asks the scheduler and looks for the kill switch.
  StopRules(const Job& job, bool is_rank_0);

  std::optional<Stop> check(int64_t iteration) const;

  /// After a rollback, the run again does one iteration before a time limit can stop it.
  void restart_at(int64_t iteration) { first_iteration_ = iteration; }

  /// The time limit leaves room for the slowest iteration and the slowest save so far.
  void allow_for_iteration(double seconds);
  void allow_for_save(double seconds);

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  /// Does nothing until the scheduler has answered.
  void set_deadline();
  bool is_out_of_time() const;

  LoopSettings loop_;
  int64_t first_iteration_;
  bool is_rank_0_;
  std::optional<TimeLimitQuery> time_limit_;
  std::optional<Seconds> deadline_;  // After the loop's start, less the margin.
  double iteration_seconds_ = 0;
  double save_seconds_ = 0;
};

}  // namespace megalith
