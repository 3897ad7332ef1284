// When the scheduler will end this job.
#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace megalith {

struct TimeLimit {
  std::chrono::duration<double> left;  ///< From now.
  std::string source;                  ///< The variable or program that tells.
};

/// From Slurm's SLURM_JOB_END_TIME or squeue, or from PBS's qstat or PBS_WALLTIME. Nothing outside
/// a job, or for one without a limit; a scheduler that does not answer gets a warning.
std::optional<TimeLimit> find_time_limit();

}  // namespace megalith
