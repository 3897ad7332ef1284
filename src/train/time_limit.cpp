#include "train/time_limit.h"

#include <sys/stat.h>

#include <cstdlib>
#include <utility>
#include <vector>

#include "base/child_process.h"
#include "base/environment.h"
#include "base/error.h"
#include "train/scheduler_times.h"

namespace megalith {
namespace {

using Seconds = std::chrono::duration<double>;

/// Empty if the program is missing or does not answer.
std::string output_of(std::vector<std::string> command) {
  try {
    return ChildProcess(std::move(command)).finish(std::chrono::seconds(10)).value_or("");
  } catch (const Error&) {
    return "";
  }
}

std::optional<TimeLimit> ask_slurm(const char* job) {
  const std::string answer = output_of({"squeue", "-h", "-j", job, "-o", "%L"});
  if (const auto left = duration_in(answer)) return TimeLimit{*left, "squeue"};
  if (answer.empty()) note("warning: squeue does not tell the time limit of job {}", job);
  return std::nullopt;
}

/// PBS writes the list of a job's nodes as the job starts.
Seconds age_of_node_file() {
  const char* path = std::getenv("PBS_NODEFILE");
  struct stat status{};
  return path != nullptr && stat(path, &status) == 0 ? time_since(status.st_mtime) : Seconds(0);
}

std::optional<TimeLimit> ask_pbs(const char* job) {
  const std::string report = output_of({"qstat", "-f", job});
  if (const auto left = time_left_in(report)) return TimeLimit{*left, "qstat"};
  if (const auto limit = duration_in(std::string(env_string("PBS_WALLTIME"))))
    return TimeLimit{*limit - age_of_node_file(), "PBS_WALLTIME"};
  if (report.empty()) note("warning: qstat does not tell the time limit of job {}", job);
  return std::nullopt;
}

}  // namespace

std::optional<TimeLimit> find_time_limit() {
  if (const char* end = std::getenv("SLURM_JOB_END_TIME")) {
    if (const auto moment = duration_in(end))
      return TimeLimit{*moment - time_since(0), "SLURM_JOB_END_TIME"};
  }
  if (const char* job = std::getenv("SLURM_JOB_ID")) return ask_slurm(job);
  if (const char* job = std::getenv("PBS_JOBID")) return ask_pbs(job);
  return std::nullopt;
}

}  // namespace megalith
