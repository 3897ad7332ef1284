// The ranks' synchronization between two batches. It is one small all-reduce, followed by
// others only if some rank has an event: a failure, a reason to stop, or a new memory peak.
#pragma once

#include <functional>
#include <optional>

#include "comm/failure.h"
#include "monitor/records.h"
#include "train/stop_rules.h"

namespace megalith {

class StepSync {
 public:
  /// The rules must outlive it.
  StepSync(World& world, const Device& device, const StopRules& rules)
      : world_(world), device_(device), rules_(rules) {}

  struct Work {
    ForwardFlops flops;
    double frozen_flops = 0;
    bool is_saving = false;
  };

  struct Result {
    Failure failure;  ///< The first that `action` threw on any rank.
    Work work;        ///< Summed over all ranks.
  };

  /// Runs `action` on this rank, and then synchronizes. All ranks call it together, after
  /// `iteration` iterations.
  Result call(int64_t iteration, const std::function<void()>& action, const Work& work);
  Failure call(int64_t iteration, const std::function<void()>& action) {
    return call(iteration, action, {}).failure;
  }

  /// Throws a failure that all ranks have at this point, so they can still run collectives.
  [[noreturn]] void fail_together(const Failure& failure);
  bool has_failed_together() const { return has_failed_together_; }

  /// The same for a batch that could not be read, which leaves the run's state safe to save.
  [[noreturn]] void fail_for_data(const Failure& failure);
  bool has_failed_for_data() const { return has_failed_for_data_; }

  // As of the last call, and the same on all ranks.
  const std::optional<Stop>& stop() const { return stop_; }
  bool has_urgent_stop() const { return stop_ && stop_->is_urgent(); }
  int64_t peak_memory_bytes() const { return peak_memory_bytes_; }

 private:
  bool is_new_stop(const std::optional<Stop>& stop) const;
  Failure share_events(const Failure& failure, const std::optional<Stop>& stop);

  World& world_;
  const Device& device_;
  const StopRules& rules_;
  std::optional<Stop> stop_;
  int64_t peak_memory_bytes_ = 0;
  bool has_failed_together_ = false;
  bool has_failed_for_data_ = false;
};

}  // namespace megalith
