#include "device/cuda/backend.h"

#include "base/error.h"
#include "base/integers.h"
#include "device/cuda/cuda_device.h"

namespace megalith {
namespace {

constexpr int64_t kPinnedChunkBytes = 512 * kMiB;

std::shared_ptr<std::byte> reserve_pinned(int64_t bytes) {
  void* start = nullptr;
  const cudaError_t status = cudaMallocHost(&start, bytes);
  if (status == cudaErrorMemoryAllocation) {
    fail("out of host memory: cannot pin another {} MiB; megalith plan tells what offloading needs",
         divide_up(bytes, kMiB));
  }
  check_cuda(status, "pin host memory");
  return {static_cast<std::byte*>(start), cudaFreeHost};
}

/// Records an event after the stream's queued work. It may be destroyed before it completes.
Owned<cudaEvent_t> mark(cudaStream_t stream) {
  Owned<cudaEvent_t> event = create_event();
  check_cuda(cudaEventRecord(event.get(), stream), "record an event");
  return event;
}

class CopyEvent final : public AsyncCopy::Event {
 public:
  CopyEvent(cudaStream_t copies, cudaStream_t work) : event_(mark(copies)), work_(work) {}

  // A stream that cannot wait is broken for good, so its next use reports it.
  void make_device_wait() noexcept override { cudaStreamWaitEvent(work_, event_.get(), 0); }
  void synchronize() override { check_cuda(cudaEventSynchronize(event_.get()), "finish a copy"); }

 private:
  Owned<cudaEvent_t> event_;
  cudaStream_t work_;
};

class GpuLink final : public HostLink {
 public:
  explicit GpuLink(cudaStream_t work) : HostLink(reserve_pinned, kPinnedChunkBytes), work_(work) {}

  // Every AsyncCopy has been waited for, so this completes those that still use pinned memory.
  ~GpuLink() override { cudaStreamSynchronize(work_); }

 private:
  std::unique_ptr<AsyncCopy::Event> start(const Tensor& from, const Tensor& to,
                                          Direction direction) override {
    cudaStream_t copies = copies_[direction].get();
    const auto kind = direction == kToHost ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice;
    check_cuda(cudaStreamWaitEvent(copies, mark(work_).get(), 0), "order a copy");
    check_cuda(cudaMemcpyAsync(to.data(), from.data(), from.bytes(), kind, copies),
               "copy between the host and the GPU");
    return std::make_unique<CopyEvent>(copies, work_);
  }

  cudaStream_t work_;
  Owned<cudaStream_t> copies_[2] = {create_stream(), create_stream()};  // By direction.
};

}  // namespace

std::unique_ptr<HostLink> make_gpu_link(Device& gpu) {
  return std::make_unique<GpuLink>(as_cuda(gpu).stream());
}

}  // namespace megalith
