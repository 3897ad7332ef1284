#include "device/cuda/stopwatch.h"

#include <utility>
#include <vector>

#include "device/cuda/cuda_device.h"

namespace megalith {
namespace {

Owned<cudaEvent_t> create_event() {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDefault), "create an event");
  return {event, cudaEventDestroy};
}

class GpuStopwatch final : public Stopwatch {
 public:
  explicit GpuStopwatch(cudaStream_t stream) : stream_(stream) {}

  void synchronize() override {
    for (size_t i = 0; i < used_; ++i) {
      const Stretch& stretch = stretches_[i];
      float milliseconds = 0;
      check_cuda(cudaEventSynchronize(stretch.end.get()), "finish earlier work");
      check_cuda(cudaEventElapsedTime(&milliseconds, stretch.start.get(), stretch.end.get()),
                 "read a timer");
      *stretch.total += milliseconds / 1000.0;
    }
    used_ = 0;
  }

 private:
  struct Stretch {
    Owned<cudaEvent_t> start = create_event();
    Owned<cudaEvent_t> end = create_event();
    double* total = nullptr;
  };

  void mark_start(double& total) override {
    if (used_ == stretches_.size()) stretches_.emplace_back();
    stretches_[used_].total = &total;
    check_cuda(cudaEventRecord(stretches_[used_].start.get(), stream_), "record an event");
    running_.push_back(used_++);
  }

  // A stream that cannot take an event is broken for good, so settle() reports it.
  void mark_end() noexcept override {
    cudaEventRecord(stretches_[running_.back()].end.get(), stream_);
    running_.pop_back();
  }

  cudaStream_t stream_;
  std::vector<Stretch> stretches_;  // Their events are used again after settle().
  size_t used_ = 0;
  std::vector<size_t> running_;
};

}  // namespace

std::unique_ptr<Stopwatch> make_gpu_stopwatch(Device& gpu) {
  return std::make_unique<GpuStopwatch>(static_cast<CudaDevice&>(gpu).stream());
}

}  // namespace megalith
