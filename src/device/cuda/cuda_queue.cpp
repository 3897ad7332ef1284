#include "device/cuda/cuda_queue.h"

namespace megalith {
namespace {

class CudaEvent final : public GpuEvent {
 public:
  explicit CudaEvent(Use use)
      : event_(create_event(use == kForTiming ? cudaEventDefault : cudaEventDisableTiming)) {}

  static cudaEvent_t of(const GpuEvent& event) {
    return static_cast<const CudaEvent&>(event).event_.get();
  }

  void synchronize() override {
    check_cuda(cudaEventSynchronize(of(*this)), "finish earlier work");
  }

  double seconds_since(const GpuEvent& start) const override {
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, of(start), of(*this)), "read a timer");
    return milliseconds / 1000.0;
  }

 private:
  Owned<cudaEvent_t> event_;
};

}  // namespace

std::unique_ptr<GpuEvent> CudaQueue::create_event(GpuEvent::Use use) const {
  return std::make_unique<CudaEvent>(use);
}

Arena::Reserve CudaQueue::pinned_memory() const {
  return [](int64_t bytes) -> std::shared_ptr<std::byte> {
    void* start = nullptr;
    const cudaError_t status = cudaMallocHost(&start, bytes);
    if (status == cudaErrorMemoryAllocation) fail_to_pin(bytes);
    check_cuda(status, "pin host memory");
    return {static_cast<std::byte*>(start), cudaFreeHost};
  };
}

void CudaQueue::copy(const void* from, void* to, int64_t bytes, Direction direction) {
  const auto kind = direction == kToHost ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice;
  check_cuda(cudaMemcpyAsync(to, from, bytes, kind, stream()), "copy between the host and the GPU");
}

void CudaQueue::record(GpuEvent& event) noexcept {
  cudaEventRecord(CudaEvent::of(event), stream());
}

void CudaQueue::wait_for(const GpuEvent& event) noexcept {
  cudaStreamWaitEvent(stream(), CudaEvent::of(event), 0);
}

void CudaQueue::synchronize() {
  check_cuda(cudaStreamSynchronize(stream()), "finish earlier work");
}

}  // namespace megalith
