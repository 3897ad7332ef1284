#include "comm/launch/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ctime>

#include "base/error.h"
#include "base/files.h"
#include "comm/failure.h"

namespace megalith {

void become(std::vector<std::string> words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  execvp(pointers.front(), pointers.data());
  fail("cannot start {}: {}", words.front(), system_reason());
}

Supervisor::Supervisor() {
  std::signal(SIGCHLD, SIG_DFL);
  sigemptyset(&taken_);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    // Under nohup a hang-up means nothing.
    if (number != SIGHUP || action.sa_handler != SIG_IGN) sigaddset(&taken_, number);
  }
  sigprocmask(SIG_BLOCK, &taken_, &blocked_before_);
  // Ranks that outlive their launcher become our children.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

int Supervisor::run(const std::vector<std::string>& words) {
  const pid_t child = start(words);
  int status = 0;
  for (pid_t ended = 0; ended != child; ended = waitpid(-1, &status, WNOHANG)) {
    if (ended > 0) continue;
    if (const int number = await_signal()) kill(child, number);
  }
  // One of them may still hold the lock of the save folder.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  for (pid_t ended = 1; ended >= 0 && std::chrono::steady_clock::now() < deadline;
       ended = waitpid(-1, nullptr, WNOHANG)) {
    if (ended == 0) await_signal();
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

pid_t Supervisor::start(const std::vector<std::string>& words) const {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) fail("cannot start {}: {}", words.front(), system_reason());
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigprocmask(SIG_SETMASK, &blocked_before_, nullptr);
  print_error(attempt([&] { become(words); }).message);
  _exit(1);
}

int Supervisor::await_signal() {
  const std::timespec patience{.tv_sec = 1, .tv_nsec = 0};
  siginfo_t about{};
  const int number = sigtimedwait(&taken_, &about, &patience);
  if (number < 0 || number == SIGCHLD) return 0;
  was_signalled_ = true;
  // A terminal signals the whole group, and a launcher takes a second Ctrl-C as an order to kill.
  return about.si_code == SI_KERNEL && number != SIGHUP ? 0 : number;
}

}  // namespace megalith
