// A kernel is a struct of its operands. Its check() states the shape rules once for all devices,
// and each device has a run(), in the file of the same name under cpu/ or gpu/. On the dry device
// run() only counts the cost: bytes, GEMM FLOPs, and any sizeable workspace. That run() and check()
// are in the .cpp file next to the header.
//
// Unless a kernel says otherwise:
// - activations and weights have one compute type (fp32, bf16 or fp16), and the arithmetic is fp32;
// - weight gradients and statistics are fp32, and indices are int64 columns [tokens, 1];
// - tensors are contiguous and not empty, but aligned only to their element;
// - it allocates nothing but the device's workspace, and does not wait for the host;
// - its sums have a fixed order, so that the same operands give the same bits.
#pragma once

#include <string>

#include "device/dry_device.h"
#include "device/profile.h"

namespace megalith {

/// Whether the kernels have a run() for GPUs. The vendor is chosen when the program is linked.
inline constexpr bool kGpuIsBuilt = MEGALITH_GPU;

/// What every kernel declares.
#define MEGALITH_KERNEL              \
  void check() const;                \
  void run(CpuDevice& device) const; \
  void run(GpuDevice& device) const; \
  void run(DryDevice& device) const

enum class Write { kOverwrite, kAdd };

/// An output that is either overwritten (and then never read) or added to.
struct Destination {
  Tensor tensor;
  Write write = Write::kOverwrite;

  bool adds() const { return write == Write::kAdd; }
};

template <class Kernel>
void run_on(Device& device, const Kernel& kernel) {
  if constexpr (kGpuIsBuilt) {
    if (device.is_gpu()) return kernel.run(as_gpu(device));
  }
  kernel.run(as_cpu(device));
}

template <class Kernel>
void launch(Device& device, const Kernel& kernel) {
  kernel.check();
  device.run_postponed();
  if (DryDevice* dry = device.as_dry()) return kernel.run(*dry);
  if (device.profile() == nullptr) return run_on(device, kernel);
  const Profile::Span span = device.profile()->time(kernel);
  run_on(device, kernel);
}

/// What the CPU kernels are built with, for messages: "oneDNN 2.6.3, Highway 1.0.3 with AVX2"
std::string cpu_libraries();

}  // namespace megalith
