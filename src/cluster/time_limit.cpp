#include "cluster/time_limit.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <sstream>
#include <utility>

#include "base/child_process.h"
#include "base/environment.h"
#include "base/error.h"
#include "cluster/deadline.h"

namespace megalith {
namespace {

using Seconds = std::chrono::duration<double>;

Seconds time_since(std::time_t timestamp) {
  // In double, because the clock's integer nanoseconds overflow beyond five centuries.
  const Seconds now = std::chrono::system_clock::now().time_since_epoch();
  return now - Seconds(timestamp);
}

/// Finds a line "    name = value" in the output of qstat -f.
std::string attribute(const std::string& report, const std::string& name) {
  const std::string label = " " + name + " = ";
  const size_t at = report.find(label);
  if (at == std::string::npos) return "";
  return report.substr(at + label.size(), report.find('\n', at) - at - label.size());
}

/// PBS updates resources_used.walltime only every two minutes, so the start time is preferred.
Seconds time_used(const std::string& report) {
  std::tm start{};
  start.tm_isdst = -1;
  if (strptime(attribute(report, "stime").c_str(), "%a %b %d %T %Y", &start) != nullptr)
    return time_since(std::mktime(&start));
  return parse_duration(attribute(report, "resources_used.walltime"))
      .value_or(std::chrono::seconds(0));
}

struct SchedulerAnswer {
  bool was_given = true;
  std::optional<TimeLimit> limit;
};

/// PBS writes the list of a job's nodes as the job starts.
Seconds age_of_node_file() {
  const char* path = std::getenv("PBS_NODEFILE");
  struct stat status{};
  return path != nullptr && stat(path, &status) == 0 ? time_since(status.st_mtime) : Seconds(0);
}

SchedulerAnswer find_time_limit(std::chrono::seconds timeout, const std::stop_token& stop) {
  if (const auto timestamp = parse_duration(std::string(env_string("SLURM_JOB_END_TIME"))))
    return {.limit = TimeLimit{*timestamp - time_since(0), "SLURM_JOB_END_TIME"}};
  if (const char* job = std::getenv("SLURM_JOB_ID")) {
    const std::string answer =
        ask_scheduler({"squeue", "-h", "-j", job, "-o", "%L"}, timeout, stop);
    if (const auto left = parse_duration(answer)) return {.limit = TimeLimit{*left, "squeue"}};
    return {.was_given = !answer.empty()};
  }
  if (const char* job = std::getenv("PBS_JOBID")) {
    const std::string report = ask_scheduler({"qstat", "-f", job}, timeout, stop);
    if (const auto left = pbs_time_left(report)) return {.limit = TimeLimit{*left, "qstat"}};
    if (const auto limit = parse_duration(std::string(env_string("PBS_WALLTIME"))))
      return {.limit = TimeLimit{*limit - age_of_node_file(), "PBS_WALLTIME"}};
    return {.was_given = !report.empty()};
  }
  return {};
}

}  // namespace

std::optional<Seconds> parse_duration(const std::string& text) {
  constexpr int kMaxFields = 4;
  std::istringstream fields(text);
  double days = 0;
  double seconds = 0;
  uint32_t number = 0;
  for (int field = 0; field < kMaxFields && fields >> number; ++field) {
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

std::optional<Seconds> pbs_time_left(const std::string& report) {
  const auto limit = parse_duration(attribute(report, "Resource_List.walltime"));
  return limit ? std::optional(*limit - time_used(report)) : std::nullopt;
}

std::string ask_scheduler(std::vector<std::string> command, std::chrono::seconds timeout,
                          const std::stop_token& stop) try {
  const ChildProcess client(std::move(command));
  const std::stop_callback on_stop(stop, [&] { client.kill(); });
  return client.finish(timeout).value_or("");
} catch (const Error&) {
  return "";
}

TimeLimitQuery::TimeLimitQuery() {
  if (ask(std::chrono::seconds(10), {})) return;
  note("warning: {} did not report the job's time limit; asking again while the job runs",
       has_env("SLURM_JOB_ID") ? "squeue" : "qstat");
  thread_ = std::jthread([this](const std::stop_token& stop) {
    AwakeClock clock;
    for (int pause = 1; clock.sleep(pause, stop); pause = std::min(4 * pause, 300)) {
      if (ask(std::chrono::minutes(5), stop)) return;
    }
  });
}

bool TimeLimitQuery::ask(std::chrono::seconds timeout, const std::stop_token& stop) {
  SchedulerAnswer answer = find_time_limit(timeout, stop);
  const std::scoped_lock lock(mutex_);
  limit_ = std::move(answer.limit);
  known_since_ = std::chrono::steady_clock::now();
  return answer.was_given;
}

std::optional<TimeLimit> TimeLimitQuery::take() {
  const std::scoped_lock lock(mutex_);
  if (limit_) limit_->left -= std::chrono::steady_clock::now() - known_since_;
  return std::exchange(limit_, std::nullopt);
}

}  // namespace megalith
