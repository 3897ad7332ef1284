// Timeouts that ignore time spent suspended. A scheduler may stop a whole job for hours and then
// resume it, which must not make any rank look late.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

namespace megalith {

/// Measures the time during which one thread was not suspended. It advances only in sleep().
class AwakeClock {
 public:
  double seconds() const { return seconds_; }

  /// Counts the time since the last call, up to twice `seconds`. Returns false on a stop request.
  bool sleep(double seconds, const std::stop_token& stop = {}) {
    using Duration = std::chrono::duration<double>;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, Duration(seconds), [] { return false; });
    const auto now = std::chrono::steady_clock::now();
    seconds_ += std::min(Duration(now - std::exchange(last_, now)).count(), 2 * seconds);
    return !stop.stop_requested();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  double seconds_ = 0;
};

/// Runs `action` on a background thread after `seconds`, unless it is destroyed first.
class Deadline {
 public:
  Deadline(double seconds, std::function<void()> action)
      : thread_([seconds, on_expiry = std::move(action)](const std::stop_token& stop) {
          for (AwakeClock clock; clock.sleep(0.25, stop);) {
            if (clock.seconds() >= seconds) return on_expiry();
          }
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace megalith
