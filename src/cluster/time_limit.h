// The wall-time limit of a Slurm or PBS job.
#pragma once

#include <chrono>
#include <optional>
#include <string>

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

}  // namespace megalith
