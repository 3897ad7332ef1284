// The restart loop of `launch --max-restarts`.
#include "cluster/launch/launcher.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <ctime>

#include "base/child_process.h"
#include "base/error.h"
#include "comm/failure.h"

namespace megalith {
namespace {

/// Runs a launcher as a child, any number of times, and forwards this process's signals to it.
class Supervisor {
 public:
  Supervisor();

  /// Returns the exit status as a shell gives it, after waiting up to 30 s for orphaned ranks.
  int run(const std::vector<std::string>& argv);

  bool was_signalled() const { return was_signalled_; }

 private:
  /// Forks, because posix_spawn cannot set the child's parent-death signal.
  pid_t start(const std::vector<std::string>& argv) const;

  /// Waits for at most a second. Returns a signal to forward, or 0.
  int await_signal();

  sigset_t handled_{};
  sigset_t blocked_before_{};
  bool was_signalled_ = false;
};

Supervisor::Supervisor() {
  std::signal(SIGCHLD, SIG_DFL);
  sigemptyset(&handled_);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    // Under nohup, SIGHUP stays ignored.
    if (number != SIGHUP || action.sa_handler != SIG_IGN) sigaddset(&handled_, number);
  }
  sigprocmask(SIG_BLOCK, &handled_, &blocked_before_);
  // Ranks that outlive their launcher become our children.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

int Supervisor::run(const std::vector<std::string>& argv) {
  const pid_t child = start(argv);
  int status = 0;
  for (pid_t ended = 0; ended != child; ended = waitpid(-1, &status, WNOHANG)) {
    if (ended > 0) continue;
    if (const int number = await_signal()) kill(child, number);
  }
  // An orphaned rank may still hold the lock of the save folder.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  for (pid_t ended = 1; ended >= 0 && std::chrono::steady_clock::now() < deadline;
       ended = waitpid(-1, nullptr, WNOHANG)) {
    if (ended == 0) await_signal();
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

pid_t Supervisor::start(const std::vector<std::string>& argv) const {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) fail("cannot run {}: {}", argv.front(), system_reason());
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigprocmask(SIG_SETMASK, &blocked_before_, nullptr);
  print_error(attempt([&] { exec_program(argv); }).message);
  _exit(1);
}

int Supervisor::await_signal() {
  const std::timespec timeout{.tv_sec = 1, .tv_nsec = 0};
  siginfo_t info{};
  const int number = sigtimedwait(&handled_, &info, &timeout);
  if (number < 0 || number == SIGCHLD) return 0;
  was_signalled_ = true;
  // A terminal signals the whole group, and a launcher takes a second Ctrl-C as an order to kill.
  return info.si_code == SI_KERNEL && number != SIGHUP ? 0 : number;
}

}  // namespace

int run_with_restarts(const std::vector<std::string>& command, const RestartPolicy& policy) {
  Supervisor supervisor;
  const auto start = std::chrono::steady_clock::now();
  const auto earlier_save = policy.last_save_time();
  std::vector<std::string> argv = command;
  for (int64_t restart = 1;; ++restart) {
    const int status = supervisor.run(argv);
    if (status == 0 || status == kBadInputStatus || supervisor.was_signalled()) return status;
    if (restart > policy.max_restarts) {
      note("launch: the job failed with status {}, and --max-restarts {} is used up", status,
           policy.max_restarts);
      return status;
    }
    const bool has_saved = policy.last_save_time() != earlier_save;
    note("launch: the job failed with status {}; restart {} of {}, from {}", status, restart,
         policy.max_restarts, has_saved ? "its last checkpoint" : "where it began");
    argv = command;
    if (has_saved) argv.emplace_back("--resume");
    if (policy.exit_minutes) {
      const std::chrono::duration<double, std::ratio<60>> used =
          std::chrono::steady_clock::now() - start;
      argv.push_back(fmt::format("--exit-duration-in-mins={}",
                                 std::max(*policy.exit_minutes - used.count(), 0.0)));
    }
  }
}

}  // namespace megalith
