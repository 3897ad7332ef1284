#include "cluster/preemption.h"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <sstream>
#include <utility>

#include "base/child_process.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/temp_files.h"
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

void set_blocked(int number, bool is_blocked) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, number);
  pthread_sigmask(is_blocked ? SIG_BLOCK : SIG_UNBLOCK, &signals, nullptr);
}

// A handler can only reach globals.
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
std::atomic<int> last_signal = 0;
std::atomic<int64_t> first_interrupt_ms = 0;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

/// One Ctrl-C can arrive twice: from the terminal, and passed on by a launcher.
bool is_second_interrupt() {
  std::timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now_ms = 1000 * time.tv_sec + time.tv_nsec / 1'000'000;
  int64_t first_ms = 0;
  return !first_interrupt_ms.compare_exchange_strong(first_ms, now_ms) && now_ms - first_ms >= 1000;
}

void on_signal(int number) {
  last_signal = number;
  if (number == SIGINT && is_second_interrupt()) end_by_signal(SIGINT);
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

void defer_sigusr1() { set_blocked(SIGUSR1, true); }

void catch_stop_signals(std::initializer_list<int> numbers) {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : numbers) {
    sigaction(number, &action, nullptr);
    set_blocked(number, false);
  }
}

std::string_view caught_stop_signal() {
  const int number = last_signal;
  if (number == 0) return "";
  if (number == SIGTERM) return "SIGTERM";
  return number == SIGUSR1 ? "SIGUSR1" : "SIGINT";
}

}  // namespace megalith
