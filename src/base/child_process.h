// Another program, whose standard input and output lead here. It has a process group of its own,
// so that a Ctrl-C which only pauses us does not end it.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace megalith {

class ChildProcess {
 public:
  using Variables = std::map<std::string, std::string>;

  /// Looks for the first word on the PATH, and fails if that cannot be run. There is no shell.
  /// It has this process's environment, with `variables` in place of their namesakes.
  explicit ChildProcess(std::vector<std::string> command, const Variables& variables = {});
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  /// Kills it if it is still there.
  ~ChildProcess();

  /// Waits while its input is full. False if it no longer reads.
  bool write(std::string_view text) const;

  /// Ends its input, and returns all its output; nothing if that has not ended in time.
  std::optional<std::string> finish(std::optional<std::chrono::seconds> patience = {}) const;

  /// With the processes that it started. Any thread may call it, which ends a wait in another.
  void kill() const;

 private:
  int socket_ = -1;
  pid_t process_ = 0;
};

}  // namespace megalith
