// Runs launchers as children of this process, and forwards its signals to them.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <span>
#include <string>
#include <vector>

namespace megalith {

class Supervisor {
 public:
  /// It leaves the signals blocked, so construct it before starting any thread.
  Supervisor();

  /// Returns the exit status as a shell gives it, after waiting up to 30 s for orphaned ranks.
  int run(const std::vector<std::string>& argv);

  /// Runs the commands side by side, and tells for each whether it succeeded within `seconds`. It
  /// ends those that are late, and all of them on a signal.
  std::vector<bool> try_all(std::span<const std::vector<std::string>> commands, double seconds);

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

}  // namespace megalith
