// Chooses and opens the device of this process.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "device/device.h"

namespace megalith {

struct DeviceSettings {
  std::optional<DeviceKind> kind;  ///< None: a GPU if the machine has one, or else the CPU.
  int64_t threads = 0;             ///< 0: every core that this process may use.
  /// Lets cuDNN's backward pass add with atomics. Reruns and resumes then differ by rounding.
  bool fast_attention = false;
  int local_rank = 0;        ///< Among the ranks of this host, which take its GPUs in turn.
  bool uses_graphs = false;  ///< A GPU starts its kernels as CUDA graphs.
  bool portable_dropout = false;
  bool uses_cudnn = true;
};

struct OpenedDevice {
  std::unique_ptr<Device> device;
  std::string reason;  ///< Why this one, for people.
};

/// Left to choose, it refuses a machine with a GPU that cannot be used, rather than spend the
/// allocation on CPUs.
OpenedDevice open_device(const DeviceSettings& settings);

}  // namespace megalith
