// Time limits that survive a suspension. A scheduler may stop a whole job for hours and then let it
// go on, and no rank is late for that.
#pragma once

#include <chrono>
#include <functional>
#include <stop_token>
#include <thread>

namespace megalith {

/// The time in which one thread was free to run. It advances only in sleep().
class AwakeClock {
 public:
  double seconds() const { return seconds_; }

  /// Of the time since the last call, at most twice `seconds` counts. False if a stop cut it short.
  bool sleep(double seconds, const std::stop_token& stop = {});

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  double seconds_ = 0;
};

/// Runs `action` on a thread of its own, if it is still there after so many seconds.
class Deadline {
 public:
  Deadline(double seconds, std::function<void()> action);

 private:
  std::jthread thread_;
};

}  // namespace megalith
