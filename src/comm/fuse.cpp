#include "comm/fuse.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace megalith {

bool AwakeClock::sleep(double seconds, const std::stop_token& stop) {
  using Seconds = std::chrono::duration<double>;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, Seconds(seconds), [] { return false; });
  const auto now = std::chrono::steady_clock::now();
  seconds_ += std::min(Seconds(now - std::exchange(last_, now)).count(), 2 * seconds);
  return !stop.stop_requested();
}

Deadline::Deadline(double seconds, std::function<void()> action)
    : thread_([seconds, on_time = std::move(action)](const std::stop_token& stop) {
        for (AwakeClock clock; clock.sleep(0.25, stop);) {
          if (clock.seconds() >= seconds) return on_time();
        }
      }) {}

}  // namespace megalith
