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
  /// Lets cuDNN's backward pass use atomics. Reruns and resumes then differ by rounding.
  bool fast_attention = false;
  int local_rank = 0;  ///< A host's ranks are assigned to its GPUs round-robin.
  /// A GPU uses the same attention dropout masks as the CPU, which rules out cuDNN.
  bool portable_dropout = false;
  bool uses_attention_library = true;
  /// The multiprocessors that cuBLASLt's GEMMs leave free while collectives overlap with them.
  std::optional<int64_t> sm_margin;
};

/// For the note about a flag that only NVIDIA's GPUs honour.
constexpr const char* on_device(DeviceKind kind) {
  return kind == DeviceKind::kCpu ? "on the CPU" : "with --device xpu";
}

struct OpenedDevice {
  std::unique_ptr<Device> device;
  std::string reason;  ///< Why it was chosen, for messages.
};

/// Without a `kind`, it refuses a machine whose GPU cannot be used, rather than waste the job's
/// allocation on CPUs.
OpenedDevice open_device(const DeviceSettings& settings);

}  // namespace megalith
