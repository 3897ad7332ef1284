// Runs a launcher as a child, any number of times, and passes this process's signals on to it.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <string>
#include <vector>

namespace megalith {

/// Replaces this process by the program of the first word.
[[noreturn]] void become(std::vector<std::string> words);

class Supervisor {
 public:
  /// It takes over the signals for good, and must come before any other thread.
  Supervisor();

  /// The exit status, as a shell gives it. It also waits a while for what the child leaves behind.
  int run(const std::vector<std::string>& words);

  /// Whether a signal has come at any time.
  bool was_signalled() const { return was_signalled_; }

 private:
  pid_t start(const std::vector<std::string>& words) const;

  /// For a second at most. Returns a signal that the child has not had, or 0.
  int await_signal();

  sigset_t taken_{};
  sigset_t blocked_before_{};
  bool was_signalled_ = false;
};

}  // namespace megalith
