#include "device/gpu/gpu_device.h"

#include <utility>

#include "base/error.h"

namespace megalith {

GpuDevice& as_gpu(Device& device) { return static_cast<GpuDevice&>(device); }

GpuDevice::GpuDevice(const Hardware& hardware, Arenas arenas, std::unique_ptr<GpuQueue> queue)
    : Device(hardware.kind, std::move(arenas)),
      hardware_(hardware),
      queue_(std::move(queue)),
      staging_(*queue_) {}

void GpuDevice::upload(const void* from, const Tensor& to) {
  expect(to.is_contiguous(), "uploads go to contiguous tensors");
  staging_.upload(static_cast<const std::byte*>(from), to.data<std::byte>(), to.bytes());
}

void GpuDevice::download(const Tensor& from, void* to) {
  expect(from.is_contiguous(), "downloads come from contiguous tensors");
  if (from.size() > 0) queue_->copy(from.data(), to, from.bytes(), GpuQueue::kToHost);
  queue_->synchronize();
}

void GpuDevice::note_attention_fallback(const std::string& reason) {
  if (!std::exchange(notes_fallback_, false)) return;
  note("note: attention runs on a slower kernel than {}'s: {}", attention_library(kind()), reason);
}

void fail_for_gpu_memory(DeviceKind kind, const std::string& sizes, const std::string& cause) {
  if (!cause.empty()) fail("out of GPU memory: {}; {}", sizes, cause);
  fail(
      "out of GPU memory: {}; try a smaller --micro-batch-size, --recompute-granularity full, "
      "--bf16, --bf16-optimizer-state or --offload-optimizer cpu; megalith plan --device {} sizes "
      "a job without running it",
      sizes, name_of(kind));
}

void fail_on_gpu(const std::string& action) { fail("the GPU cannot {}", action); }

void fail_to_pin(int64_t bytes) {
  fail("out of host memory: cannot pin another {} MiB; megalith plan tells what offloading needs",
       divide_up(bytes, kMiB));
}

}  // namespace megalith
