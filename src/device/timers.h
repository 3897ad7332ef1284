// How long a device spends in each phase of an iteration. Until turn_on() they do nothing.
#pragma once

#include <utility>

#include "base/phases.h"
#include "device/stopwatch.h"

namespace megalith {

class Timers {
 public:
  void turn_on(Device& device) { stopwatch_ = make_stopwatch(device); }

  Stopwatch::Lap time(Phase phase) {
    return stopwatch_ ? stopwatch_->start(times_[phase]) : Stopwatch::Lap();
  }

  /// The times since the last call. It waits for the device, so call it where that is idle anyway.
  PhaseTimes take() {
    if (stopwatch_) stopwatch_->settle();
    return std::exchange(times_, {});
  }

 private:
  std::unique_ptr<Stopwatch> stopwatch_;
  PhaseTimes times_;
};

}  // namespace megalith
