// Whether this rank gets on, as seen from outside its main thread. Work that is merely long shows
// as ticks of the pulse, as bytes that any thread reads, writes or maps, or as processor time.
#pragma once

#include <cstdint>
#include <ctime>

#include "comm/pulse.h"

namespace megalith {

class VitalSigns {
 public:
  /// The main thread makes it.
  explicit VitalSigns(const Heartbeat& pulse);

  struct Change {
    bool has_worked = false;
    bool has_run = false;  ///< The main thread, if only to wait for another rank or a GPU.
  };

  /// Since the last look.
  Change look();

 private:
  struct Reading {
    uint64_t ticks = 0;
    int64_t processor_nanoseconds = 0;
    int64_t file_bytes = 0;
    int64_t resident_bytes = 0;
  };

  Reading read() const;

  const Heartbeat& pulse_;
  clockid_t main_thread_ = CLOCK_THREAD_CPUTIME_ID;
  Reading last_;
};

}  // namespace megalith
