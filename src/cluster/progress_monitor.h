// Tells from another thread whether this rank is making progress. Slow work still shows as
// heartbeat ticks, as bytes that any thread reads, writes or maps, or as CPU time of the main
// thread.
#pragma once

#include <cstdint>
#include <ctime>

#include "comm/heartbeat.h"

namespace megalith {

class ProgressMonitor {
 public:
  /// Construct it on the main thread.
  explicit ProgressMonitor(const Heartbeat& heartbeat);

  struct Change {
    bool has_worked = false;
    bool has_run = false;  ///< The main thread used CPU time, even if only to busy-wait.
  };

  /// The change since the last call.
  Change sample();

 private:
  struct Reading {
    uint64_t ticks = 0;
    int64_t cpu_nanoseconds = 0;
    int64_t file_bytes = 0;
    int64_t resident_bytes = 0;
  };

  Reading read() const;

  const Heartbeat& heartbeat_;
  clockid_t main_thread_ = CLOCK_THREAD_CPUTIME_ID;
  Reading last_;
};

}  // namespace megalith
