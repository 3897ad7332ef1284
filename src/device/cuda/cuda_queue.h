// A CUDA stream as a GpuQueue.
#pragma once

#include "device/cuda/runtime.h"
#include "device/gpu/gpu_queue.h"

namespace megalith {

class CudaQueue final : public GpuQueue {
 public:
  cudaStream_t stream() const { return stream_.get(); }

  std::unique_ptr<GpuQueue> create_queue() const override { return std::make_unique<CudaQueue>(); }
  std::unique_ptr<GpuEvent> create_event(GpuEvent::Use use) const override;
  Arena::Reserve pinned_memory() const override;
  void copy(const void* from, void* to, int64_t bytes, Direction direction) override;
  void record(GpuEvent& event) noexcept override;
  void wait_for(const GpuEvent& event) noexcept override;
  void synchronize() override;
  void drain() noexcept override { cudaStreamSynchronize(stream()); }

 private:
  Owned<cudaStream_t> stream_ = create_stream();
};

}  // namespace megalith
