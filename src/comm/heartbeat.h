// A rank's progress report: its current activity, and a counter that advances as it works. The main
// thread and the transports write it. Nothing in comm acts on it; cluster/watchdog.h and
// cluster/death_reporter.h read it.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "base/files.h"

namespace megalith {

inline constexpr double kDefaultTimeoutMinutes = 10;

enum class Activity { kStartUp, kStep, kEvaluation, kSave };

/// An existing file that gets a last line if the job ends without an orderly shutdown.
struct FailureLog {
  Path file;
  std::function<std::string(int64_t iteration, std::string_view reason)> line;
};

struct RankState {
  std::optional<Activity> activity;
  int64_t iteration = 0;  ///< The number of finished iterations.
  FailureLog failure_log;

  /// "during the step of iteration 7"; empty outside any activity.
  std::string during() const;
};

class Heartbeat {
 public:
  /// Inside an activity a rank must make progress. Outside one it need only be alive.
  void enter(Activity activity, int64_t iteration = 0);

  /// Ends the activity, for waits that have their own time limits.
  void leave();

  /// Pass an empty one to unset it.
  void set_failure_log(FailureLog log);

  RankState state() const;

  /// Called on the main thread after each change of the state. Pass an empty one to unset it.
  void set_observer(std::function<void()> observer) { observer_ = std::move(observer); }

  void set_timeout(double minutes) { timeout_seconds_ = 60 * minutes; }
  double timeout_seconds() const { return timeout_seconds_; }

  /// Records progress. Only the main thread may call it.
  void tick() { ticks_.store(ticks() + 1, std::memory_order_relaxed); }
  uint64_t ticks() const { return ticks_.load(std::memory_order_relaxed); }

  /// While the main thread waits for other ranks, its CPU time does not count as progress.
  void set_waiting(bool is_waiting) { is_waiting_.store(is_waiting, std::memory_order_relaxed); }

  /// With a GPU it never counts, because the driver busy-waits while a stream is blocked.
  void set_spinning() { spins_ = true; }
  bool may_be_waiting() const { return is_waiting_ || spins_; }

  /// True outside any activity, unless it waits for other ranks. They may then wait indefinitely.
  bool is_exempt_from_timeout() const { return !is_waiting_ && !state().activity; }

  /// For a transport that can fail asynchronously. The check returns a phrase such as "has an NCCL
  /// error", or "" if all is well. Pass an empty one to unset it.
  void set_transport_check(std::function<std::string()> check);
  std::string transport_fault() const;

 private:
  void update(const std::function<void()>& change);

  std::atomic<double> timeout_seconds_ = 60 * kDefaultTimeoutMinutes;
  std::atomic<uint64_t> ticks_ = 0;
  std::atomic<bool> is_waiting_ = false;
  std::atomic<bool> spins_ = false;
  std::function<void()> observer_;

  mutable std::mutex mutex_;  // Guards the members below.
  RankState state_;
  std::function<std::string()> transport_check_;
};

}  // namespace megalith
