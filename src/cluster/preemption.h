// How a job learns that it is about to be killed: the wall-time limit of Slurm or PBS, and the
// signals that ask it to save and stop (SIGTERM, SIGUSR1 and SIGINT).
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace megalith {

struct TimeLimit {
  std::chrono::duration<double> left;  ///< From now.
  std::string source;                  ///< The variable or program that reported it.
};

/// From Slurm's SLURM_JOB_END_TIME or squeue, or from PBS's qstat or PBS_WALLTIME. Nothing outside
/// a job, or for one without a limit; a scheduler that does not answer gets a warning.
std::optional<TimeLimit> find_time_limit();

/// Parses "[days-][[hours:]minutes:]seconds". Nothing for any other text, such as "UNLIMITED".
std::optional<std::chrono::duration<double>> parse_duration(const std::string& text);

/// Parses the output of `qstat -f`. Nothing if the job has no limit.
std::optional<std::chrono::duration<double>> pbs_time_left(const std::string& report);

/// Installs handlers for the rest of the process. A second Ctrl-C, at least one second after the
/// first, still ends the process immediately.
void catch_stop_signals();

/// The name of the last signal that arrived, such as "SIGTERM"; empty if none has.
std::string_view caught_stop_signal();

}  // namespace megalith
