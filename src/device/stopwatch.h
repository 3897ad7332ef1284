// Timers for intervals of a device's queue. They wait for the device only in synchronize().
#pragma once

#include <memory>
#include <utility>

#include "base/step_costs.h"
#include "device/device.h"

namespace megalith {

class Stopwatch {
 public:
  /// Lasts from start() to its destruction. Laps may nest.
  class [[nodiscard]] Lap {
   public:
    Lap() = default;
    explicit Lap(Stopwatch& stopwatch) : stopwatch_(&stopwatch) {}
    Lap(const Lap&) = delete;
    Lap& operator=(const Lap&) = delete;
    ~Lap() {
      if (stopwatch_ != nullptr) stopwatch_->mark_end();
    }

   private:
    Stopwatch* stopwatch_ = nullptr;
  };

  virtual ~Stopwatch() = default;

  /// The lap's seconds are added to `total` by the next synchronize() at the latest.
  Lap start(double& total) {
    mark_start(total);
    return Lap(*this);
  }

  /// Waits until the device has passed the ends of all laps. None may be running.
  virtual void synchronize() = 0;

 private:
  virtual void mark_start(double& total) = 0;
  virtual void mark_end() noexcept = 0;
};

std::unique_ptr<Stopwatch> make_stopwatch(Device& device);

/// The time that a device spends in each phase of an iteration. Inactive until turn_on().
class Timers {
 public:
  void turn_on(Device& device) { stopwatch_ = make_stopwatch(device); }

  Stopwatch::Lap time(Phase phase) {
    return stopwatch_ ? stopwatch_->start(times_[phase]) : Stopwatch::Lap();
  }

  /// The times since the last call. It waits for the device, so call it when the device is idle.
  PhaseTimes take() {
    if (stopwatch_) stopwatch_->synchronize();
    return std::exchange(times_, {});
  }

 private:
  std::unique_ptr<Stopwatch> stopwatch_;
  PhaseTimes times_;
};

}  // namespace megalith
