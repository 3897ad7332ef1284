// What a rank's main thread shows of itself: what it is doing, and that it gets on. The watchdog
// reads it from another thread, and the witness tells it if the rank is killed.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "comm/witness.h"

namespace megalith {

inline constexpr double kUsualTimeoutMinutes = 10;

enum class Activity { kStartUp, kStep, kEvaluation, kSave };

/// A line that any rank adds to an existing file, when the job ends with no time to do so in order.
struct Obituary {
  Path file;
  std::function<std::string(int64_t iteration, std::string_view reason)> line;
};

class Heartbeat {
 public:
  /// The run has finished `iteration` iterations. Only a rank that has entered an activity must
  /// make progress; any other need only be alive.
  void enter(Activity activity, int64_t iteration = 0);

  /// For waits that have time limits of their own.
  void leave();

  /// "during the step of iteration 7"; empty outside any activity.
  std::string during() const;

  void set_timeout(double minutes) { timeout_seconds_ = 60 * minutes; }
  double timeout_seconds() const { return timeout_seconds_; }

  /// For the main thread alone, whenever it has done something.
  void tick() { ticks_.store(ticks() + 1, std::memory_order_relaxed); }
  uint64_t ticks() const { return ticks_.load(std::memory_order_relaxed); }

  /// While the main thread waits for other ranks, its processor time is no sign of work.
  void set_waiting(bool is_waiting) { is_waiting_.store(is_waiting, std::memory_order_relaxed); }

  /// Nor is it ever with a GPU, whose driver spins in any call while a stream is held up.
  void set_spinning() { spins_ = true; }
  bool may_be_waiting() const { return is_waiting_ || spins_; }

  /// Outside any activity, and not waiting for other ranks: they may then wait for it for ever.
  bool is_excused() const { return !is_waiting_ && during().empty(); }

  /// For a transport that can fail in the background. The check returns what this rank "has", such
  /// as "has an NCCL error", or nothing. An empty check takes it back.
  void set_transport_check(std::function<std::string()> check);
  std::string transport_fault() const;

  /// An empty one takes it back.
  void set_obituary(Obituary obituary);
  void write_obituary(std::string_view reason) const;

  /// From now on this process cannot die unannounced. A later call only corrects the rank.
  void call_witness(std::string_view rank);

  /// For a process that says itself why it ends.
  void dismiss_witness();

 private:
  std::string describe_activity() const;
  void brief_witness() const;

  std::atomic<double> timeout_seconds_ = 60 * kUsualTimeoutMinutes;
  std::atomic<uint64_t> ticks_ = 0;
  std::atomic<bool> is_waiting_ = false;
  std::atomic<bool> spins_ = false;

  mutable std::mutex mutex_;  // For the rest.
  std::optional<Activity> activity_;
  int64_t iteration_ = 0;
  std::function<std::string()> transport_check_;
  Obituary obituary_;
  std::string who_;
  std::optional<DeathReporter> witness_;
};

}  // namespace megalith
