// MPI's start waits for ever for a rank that never comes, and may when one comes twice. This guards
// the time in which it runs.
#pragma once

#include <cstdio>
#include <memory>
#include <string_view>
#include <thread>

namespace megalith {

class StartGuard {
 public:
  /// Refuses if another process of this host is starting as the same `rank` of the same job. Ends
  /// the process, with a message, if the guard lives for MEGALITH_START_TIMEOUT seconds.
  explicit StartGuard(std::string_view rank);

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> claim_;
  std::jthread watchdog_;
};

}  // namespace megalith
