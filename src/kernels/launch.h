// A kernel is a struct of its operands with check(), which holds the shape rules once for all
// devices, and a run() for each device, defined in the file of the same name under cpu/ and cuda/.
// On the dry device it only counts its cost: bytes, the FLOPs of matrix products, and any workspace
// that is large enough to matter. That and check() are in the .cpp file beside the header.
//
// Unless a kernel says otherwise:
// - activations and weights have one compute type (fp32, bf16 or fp16), and the arithmetic is fp32;
// - weight gradients and statistics are fp32, and indices are int64 columns [tokens, 1];
// - tensors are contiguous and not empty, but aligned only to their element;
// - it allocates nothing but the device's workspace, and does not wait for the host;
// - its sums have a fixed order, so that the same operands give the same bits.
#pragma once

#include "device/dry_device.h"
#include "device/profile.h"

namespace megalith {

class CpuDevice;
class CudaDevice;

enum class Write { kOverwrite, kAdd };

/// An output that is either overwritten (and then never read) or added to.
struct Destination {
  Tensor tensor;
  Write write = Write::kOverwrite;

  bool adds() const { return write == Write::kAdd; }
};

CpuDevice& as_cpu(Device& device);
CudaDevice& as_cuda(Device& device);

template <class Kernel>
void run_on(Device& device, const Kernel& kernel) {
  if constexpr (kCudaIsBuilt) {
    if (device.kind() == DeviceKind::kCuda) return kernel.run(as_cuda(device));
  }
  kernel.run(as_cpu(device));
}

template <class Kernel>
void launch(Device& device, const Kernel& kernel) {
  kernel.check();
  if (DryDevice* dry = device.as_dry()) return kernel.run(*dry);
  if (device.profile() == nullptr) return run_on(device, kernel);
  const Profile::Span span = device.profile()->time(kernel);
  run_on(device, kernel);
}

}  // namespace megalith
