// Why a run pauses before its end, as one rank sees it. StepSync makes the ranks agree.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "train/job.h"

namespace megalith {

/// Of several, the first counts. But for the time limit, this is Megatron's order.
enum class StopCause { kSignal, kTimeLimit, kDuration, kInterval, kKillSwitch };

struct Stop {
  StopCause cause;
  std::string message;

  /// Whether the job may be killed soon, so that an evaluation must not hold up the save.
  bool is_urgent() const { return cause <= StopCause::kTimeLimit; }
};

class StopRules {
 public:
  /// The first rank alone asks the scheduler, and looks for the kill switch.
  StopRules(const Job& job, bool is_first_rank);

  std::optional<Stop> check(int64_t iteration) const;

  /// The run has gone back, and again makes one iteration before its time counts as a reason.
  void restart_at(int64_t iteration) { first_iteration_ = iteration; }

  /// The time limit leaves room for the slowest iteration and the slowest save so far.
  void allow_for_iteration(double seconds);
  void allow_for_save(double seconds);

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  void set_deadline();
  bool is_out_of_time() const;

  LoopSettings loop_;
  int64_t first_iteration_;
  bool is_first_rank_;
  std::optional<Seconds> deadline_;  // After the loop's start, less the margin.
  double iteration_seconds_ = 0;
  double save_seconds_ = 0;
};

}  // namespace megalith
