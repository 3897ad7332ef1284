// MPI's start waits for ever for a rank that never comes, and may when one comes twice. This guards
// the time in which it runs.
#pragma once

#include <cstdio>
#include <memory>
#include <string_view>

#include "comm/fuse.h"
#include "comm/pulse.h"

namespace megalith {

/// For MPI to start or to end. That shows no progress meanwhile, so a short timeout is lengthened.
double seconds_to_join(const Heartbeat& pulse);

class StartGuard {
 public:
  /// Refuses if another process of this host is starting as the same `rank` of the same job. Ends
  /// the process, with a message, if the guard lives for MEGALITH_START_TIMEOUT seconds, or without
  /// that for seconds_to_join().
  StartGuard(std::string_view rank, Heartbeat& pulse);

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> claim_;
  Deadline fuse_;
};

}  // namespace megalith
