// Names a rank that is killed or crashes. Such a rank cannot print anything, and the launcher ends
// the others before they notice. So each rank starts a sleeping shell and keeps an error message
// ready for it, which the shell prints if the rank dies first.
//
// The shell is in the rank's process group. A launcher signals the whole group, so the ranks that
// it ends lose their shells too, and only the first rank to die is reported.
#pragma once

#include <sys/types.h>

#include <mutex>
#include <string>
#include <string_view>

#include "comm/heartbeat.h"

namespace megalith {

class DeathReporter {
 public:
  /// Observes the heartbeat to keep the message current. Does nothing if no shell can be started.
  DeathReporter(Heartbeat& heartbeat, std::string_view rank);
  DeathReporter(const DeathReporter&) = delete;
  DeathReporter& operator=(const DeathReporter&) = delete;
  ~DeathReporter();

  /// Replaces the rank from the launcher's variables by the one that MPI reports.
  void set_rank(std::string_view rank);

  /// Stops the shell, for a process that reports its own exit. Any thread may call it.
  void dismiss();

 private:
  void update_message() const;

  Heartbeat& heartbeat_;
  std::string rank_and_host_;
  int message_file_ = -1;  // In memory, so that updating it does not wake the shell.
  int pipe_ = -1;          // The shell wakes when this closes, with this process.
  pid_t shell_ = 0;
  std::once_flag dismissed_;
};

}  // namespace megalith
