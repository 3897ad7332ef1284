// Times stretches of a device's queue, and never waits for the device while that is at work.
#pragma once

#include <memory>

#include "device/device.h"

namespace megalith {

class Stopwatch {
 public:
  /// Lasts from start() to its destruction. Laps may lie inside each other.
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

  /// The lap's seconds are added to `total` by the next settle() at the latest.
  Lap start(double& total) {
    mark_start(total);
    return Lap(*this);
  }

  /// Waits until the device has passed the ends of all laps. None may be running.
  virtual void settle() = 0;

 private:
  virtual void mark_start(double& total) = 0;
  virtual void mark_end() noexcept = 0;
};

std::unique_ptr<Stopwatch> make_stopwatch(Device& device);

}  // namespace megalith
