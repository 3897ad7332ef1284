// A GPU of any vendor. All its kernels run in one queue. Not thread-safe.
#pragma once

#include <string>

#include "device/device.h"
#include "device/gpu/gpu_queue.h"
#include "device/gpu/staging_ring.h"

namespace megalith {

class HostLink;
class Stopwatch;

/// A vendor's class must drain the queue in its destructor.
class GpuDevice : public Device {
 public:
  int64_t capacity_bytes() const override { return hardware_.memory_bytes; }
  Hardware hardware() const override { return hardware_; }
  void upload(const void* from, const Tensor& to) override;
  void download(const Tensor& from, void* to) override;
  void note_attention_fallback(const std::string& reason) override;

  GpuQueue& queue() const { return *queue_; }

  /// Empty if it is unknown.
  virtual std::string pci_address() const = 0;

  /// Unique among the host's GPUs and tiles.
  virtual std::string identifier() const { return pci_address(); }

  /// Whether it is SYCL's CPU device, which runs a GPU's code for testing.
  virtual bool runs_on_cpu() const { return false; }

  /// Pinned memory, and a queue for each of the GPU's two copy engines.
  std::unique_ptr<HostLink> make_link();

  /// A stopwatch that records events in the queue.
  std::unique_ptr<Stopwatch> make_stopwatch();

 protected:
  GpuDevice(const Hardware& hardware, Arenas arenas, std::unique_ptr<GpuQueue> queue);

  Hardware hardware_;
  bool notes_fallback_ = true;

 private:
  std::unique_ptr<GpuQueue> queue_;
  StagingRing staging_;
};

/// Throws the error for a GPU that has too little memory. `cause` may name another process.
[[noreturn]] void fail_for_gpu_memory(DeviceKind kind, const std::string& sizes,
                                      const std::string& cause = "");

/// Throws "the GPU cannot <action>". Kernels use it, since base/error.h is slow to compile there.
[[noreturn]] void fail_on_gpu(const std::string& action);

}  // namespace megalith
