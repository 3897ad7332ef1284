// The wall-time limit of a Slurm or PBS job, and queries to those schedulers.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

namespace megalith {

struct TimeLimit {
  std::chrono::duration<double> left;  ///< From now.
  std::string source;                  ///< The variable or program that reported it.
};

/// The output of a scheduler's client. Empty if that is missing, or has not ended by the timeout or
/// by a request to stop.
std::string ask_scheduler(std::vector<std::string> command, std::chrono::seconds timeout,
                          const std::stop_token& stop = {});

/// Finds the time limit in Slurm's SLURM_JOB_END_TIME or squeue, or in PBS's qstat or PBS_WALLTIME.
class TimeLimitQuery {
 public:
  /// Waits up to 10 s for the scheduler. Without an answer it warns, and a thread keeps asking.
  TimeLimitQuery();

  /// Gives the limit once, as soon as it is known; never outside a job, or for one without a limit.
  std::optional<TimeLimit> take();

 private:
  /// Returns whether the scheduler answered.
  bool ask(std::chrono::seconds timeout, const std::stop_token& stop);

  std::mutex mutex_;
  std::optional<TimeLimit> limit_;
  std::chrono::steady_clock::time_point known_since_;
  std::jthread thread_;
};

/// Parses "[days-][[hours:]minutes:]seconds". Nothing for any other text, such as "UNLIMITED".
std::optional<std::chrono::duration<double>> parse_duration(const std::string& text);

/// Parses the output of `qstat -f`. Nothing if the job has no limit.
std::optional<std::chrono::duration<double>> pbs_time_left(const std::string& report);

}  // namespace megalith
