#include "cluster/launch/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <ctime>
#include <map>

#include "base/child_process.h"
#include "base/error.h"
#include "comm/failure.h"

namespace megalith {
namespace {

/// A condition that is true from now on, for this long.
auto holds_for(double seconds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  return [end] { return std::chrono::steady_clock::now() < end; };
}

}  // namespace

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
  const auto is_early = holds_for(30);
  for (pid_t ended = 1; ended >= 0 && is_early(); ended = waitpid(-1, nullptr, WNOHANG)) {
    if (ended == 0) await_signal();
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

std::vector<bool> Supervisor::try_all(std::span<const std::vector<std::string>> commands,
                                      double seconds) {
  std::map<pid_t, size_t> running;
  for (size_t i = 0; i < commands.size(); ++i) running[start(commands[i])] = i;
  std::vector<bool> has_succeeded(commands.size());
  const auto reap_while = [&](const auto& condition) {
    while (!running.empty() && condition()) {
      int status = 0;
      const pid_t ended = waitpid(-1, &status, WNOHANG);
      if (ended <= 0) await_signal();
      if (const auto child = running.extract(ended)) has_succeeded[child.mapped()] = status == 0;
    }
  };
  reap_while([&, is_early = holds_for(seconds)] { return is_early() && !was_signalled_; });
  std::vector<bool> in_time = has_succeeded;
  for (const int number : {SIGTERM, SIGKILL}) {
    for (const auto& [child, index] : running) kill(child, number);
    reap_while(holds_for(2));
  }
  return in_time;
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

}  // namespace megalith
