#include "device/stopwatch.h"

#include <vector>

#include "device/gpu/gpu_device.h"

namespace megalith {
namespace {

class GpuStopwatch final : public Stopwatch {
 public:
  explicit GpuStopwatch(GpuQueue& queue) : queue_(queue) {}

  void synchronize() override {
    for (size_t i = 0; i < used_; ++i) {
      const Interval& interval = intervals_[i];
      interval.end->synchronize();
      *interval.total += interval.end->seconds_since(*interval.start);
    }
    used_ = 0;
  }

 private:
  struct Interval {
    std::unique_ptr<GpuEvent> start;
    std::unique_ptr<GpuEvent> end;
    double* total = nullptr;
  };

  void mark_start(double& total) override {
    if (used_ == intervals_.size()) {
      intervals_.push_back(
          {queue_.create_event(GpuEvent::kForTiming), queue_.create_event(GpuEvent::kForTiming)});
    }
    intervals_[used_].total = &total;
    queue_.record(*intervals_[used_].start);
    running_.push_back(used_++);
  }

  void mark_end() noexcept override {
    queue_.record(*intervals_[running_.back()].end);
    running_.pop_back();
  }

  GpuQueue& queue_;
  std::vector<Interval> intervals_;  // Their events are reused after synchronize().
  size_t used_ = 0;
  std::vector<size_t> running_;
};

}  // namespace

std::unique_ptr<Stopwatch> GpuDevice::make_stopwatch() {
  return std::make_unique<GpuStopwatch>(queue());
}

}  // namespace megalith
