// What the ranks tell each other between two batches. It is one small sum, unless some rank has
// news: a failure, a reason to stop, or a new peak of memory.
#pragma once

#include <functional>
#include <optional>

#include "comm/failure.h"
#include "monitor/records.h"
#include "train/stop_rules.h"

namespace megalith {

class StepSync {
 public:
  /// It refers to the rules.
  StepSync(World& world, const Device& device, const StopRules& rules)
      : world_(world), device_(device), rules_(rules) {}

  struct Work {
    ForwardFlops flops;
    bool is_saving = false;
  };

  struct Answer {
    Failure failure;  ///< Of the action, on any rank.
    Work work;        ///< Of all ranks.
  };

  /// All ranks call it together, when the run stands at `iteration`.
  Answer call(int64_t iteration, const std::function<void()>& action, const Work& work);
  Failure call(int64_t iteration, const std::function<void()>& action) {
    return call(iteration, action, {}).failure;
  }

  /// Throws a failure that every rank meets at this point, so that they can still act together.
  [[noreturn]] void fail_together(const Failure& failure);
  bool has_failed_together() const { return has_failed_together_; }

  /// The same for a batch that could not be read, which leaves the run's state fit to be saved.
  [[noreturn]] void fail_for_data(const Failure& failure);
  bool has_failed_for_data() const { return has_failed_for_data_; }

  // As of the last call, and the same on all ranks.
  const std::optional<Stop>& stop() const { return stop_; }
  bool must_hurry() const { return stop_ && stop_->is_urgent(); }
  int64_t peak_memory_bytes() const { return peak_memory_bytes_; }

 private:
  bool is_news(const std::optional<Stop>& stop) const;
  Failure share_news(const Failure& failure, const std::optional<Stop>& stop);

  World& world_;
  const Device& device_;
  const StopRules& rules_;
  std::optional<Stop> stop_;
  int64_t peak_memory_bytes_ = 0;
  bool has_failed_together_ = false;
  bool has_failed_for_data_ = false;
};

}  // namespace megalith
