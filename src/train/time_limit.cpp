#include "train/time_limit.h"

#include <sys/stat.h>

#include <cstdlib>
#include <ctime>
#include <sstream>
#include <utility>
#include <vector>

#include "base/child_process.h"
#include "base/environment.h"
#include "base/error.h"

namespace megalith {
namespace {

using Seconds = std::chrono::duration<double>;

Seconds since(std::time_t moment) {
  return std::chrono::system_clock::now() - std::chrono::system_clock::from_time_t(moment);
}

/// "[days-][[hours:]minutes:]seconds"
std::optional<Seconds> duration_in(const std::string& text) {
  std::istringstream fields(text);
  double days = 0;
  double seconds = 0;
  for (uint32_t number = 0; fields >> number;) {
    const int next = fields.get();
    if (next == '-') {
      days = number;
      continue;
    }
    seconds = 60 * seconds + number;
    if (next != ':') return Seconds(86400 * days + seconds);
  }
  return std::nullopt;
}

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

/// In the lines "    name = value" of qstat -f.
std::string attribute(const std::string& report, const std::string& name) {
  const std::string label = " " + name + " = ";
  const size_t at = report.find(label);
  if (at == std::string::npos) return "";
  return report.substr(at + label.size(), report.find('\n', at) - at - label.size());
}

/// The job's own count of its time is brought up to date only every two minutes, so its start is
/// the better guide.
Seconds time_used(const std::string& report) {
  std::tm start{};
  start.tm_isdst = -1;
  if (strptime(attribute(report, "stime").c_str(), "%a %b %d %T %Y", &start) != nullptr)
    return since(std::mktime(&start));
  return duration_in(attribute(report, "resources_used.walltime")).value_or(Seconds(0));
}

/// PBS writes the list of a job's nodes as the job starts.
Seconds age_of_node_file() {
  const char* path = std::getenv("PBS_NODEFILE");
  struct stat status{};
  return path != nullptr && stat(path, &status) == 0 ? since(status.st_mtime) : Seconds(0);
}

std::optional<TimeLimit> ask_pbs(const char* job) {
  const std::string report = output_of({"qstat", "-f", job});
  if (const auto limit = duration_in(attribute(report, "Resource_List.walltime")))
    return TimeLimit{*limit - time_used(report), "qstat"};
  if (const auto limit = duration_in(std::string(text_in("PBS_WALLTIME"))))
    return TimeLimit{*limit - age_of_node_file(), "PBS_WALLTIME"};
  if (report.empty()) note("warning: qstat does not tell the time limit of job {}", job);
  return std::nullopt;
}

}  // namespace

std::optional<TimeLimit> find_time_limit() {
  if (const char* end = std::getenv("SLURM_JOB_END_TIME")) {
    if (const auto moment = duration_in(end))
      return TimeLimit{*moment - since(0), "SLURM_JOB_END_TIME"};
  }
  if (const char* job = std::getenv("SLURM_JOB_ID")) return ask_slurm(job);
  if (const char* job = std::getenv("PBS_JOBID")) return ask_pbs(job);
  return std::nullopt;
}

}  // namespace megalith
