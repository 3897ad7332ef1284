// Starting other programs.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace megalith {

using EnvironmentVariables = std::map<std::string, std::string>;

struct SpawnOptions {
  /// Descriptors for the child's standard streams; -1 inherits this process's.
  int input = -1;
  int output = -1;
  int errors = -1;
  std::string name;  ///< Replaces argv[0], which `ps` shows.
  bool inherits_variables = true;
  EnvironmentVariables variables;  ///< These override inherited ones.
  bool has_own_session = false;
};

/// Starts a program from the PATH without a shell, or fails. The caller must wait for the child.
pid_t spawn(std::vector<std::string> command, const SpawnOptions& options);

/// Replaces this process by a program from the PATH, or fails.
[[noreturn]] void exec_program(std::vector<std::string> command);

/// A child whose standard input and output are connected to this process. It has its own process
/// group, so that a Ctrl-C which only pauses training does not end it.
class ChildProcess {
 public:
  explicit ChildProcess(std::vector<std::string> command, EnvironmentVariables variables = {});
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  /// Kills the child if it is still running.
  ~ChildProcess();

  /// Blocks while the child's input is full. Returns false if the child has closed it.
  bool write(std::string_view text) const;

  /// Blocks until the child's output has filled `bytes`. Returns false if it ends before that.
  bool read(std::span<char> bytes) const;

  /// Closes the child's input and returns all its output, or nullopt on a timeout.
  std::optional<std::string> finish(std::optional<std::chrono::seconds> timeout = {}) const;

  /// Kills the child's process group. Any thread may call it, and it unblocks the other calls.
  void kill() const;

 private:
  int socket_ = -1;
  pid_t process_ = 0;
};

}  // namespace megalith
