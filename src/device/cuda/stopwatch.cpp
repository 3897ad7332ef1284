#include "device/cuda/backend.h"

#include <nvtx3/nvToolsExt.h>
#include <utility>
#include <vector>

#include "device/cuda/cuda_device.h"

namespace megalith {
namespace {

class GpuStopwatch final : public Stopwatch {
 public:
  explicit GpuStopwatch(cudaStream_t stream) : stream_(stream) {}

  void synchronize() override {
    for (size_t i = 0; i < used_; ++i) {
      const Interval& interval = intervals_[i];
      float milliseconds = 0;
      check_cuda(cudaEventSynchronize(interval.end.get()), "finish earlier work");
      check_cuda(cudaEventElapsedTime(&milliseconds, interval.start.get(), interval.end.get()),
                 "read a timer");
      *interval.total += milliseconds / 1000.0;
    }
    used_ = 0;
  }

 private:
  struct Interval {
    Owned<cudaEvent_t> start = create_event(cudaEventDefault);
    Owned<cudaEvent_t> end = create_event(cudaEventDefault);
    double* total = nullptr;
  };

  void mark_start(double& total) override {
    if (used_ == intervals_.size()) intervals_.emplace_back();
    intervals_[used_].total = &total;
    check_cuda(cudaEventRecord(intervals_[used_].start.get(), stream_), "record an event");
    running_.push_back(used_++);
  }

  // A failure here is permanent for the stream, so synchronize() reports it.
  void mark_end() noexcept override {
    cudaEventRecord(intervals_[running_.back()].end.get(), stream_);
    running_.pop_back();
  }

  cudaStream_t stream_;
  std::vector<Interval> intervals_;  // Their events are reused after synchronize().
  size_t used_ = 0;
  std::vector<size_t> running_;
};

}  // namespace

std::unique_ptr<Stopwatch> make_gpu_stopwatch(Device& gpu) {
  return std::make_unique<GpuStopwatch>(as_cuda(gpu).stream());
}

void push_range(const char* label) { nvtxRangePushA(label); }

void pop_range() { nvtxRangePop(); }

}  // namespace megalith
