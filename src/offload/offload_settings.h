// Settings for CPU and NVMe offloading (ZeRO-Offload and ZeRO-Infinity).
#pragma once

#include <cstdint>
#include <string>

namespace megalith {

enum class MemoryTier { kDevice, kHost, kDisk };

struct OffloadSettings {
  /// Where the master weights, optimizer state and accumulated gradients are kept. If that is not
  /// the device, the host's CPU runs the updates.
  MemoryTier optimizer = MemoryTier::kDevice;
  /// Where the compute weights are kept. They can be offloaded only if the optimizer is.
  MemoryTier parameters = MemoryTier::kDevice;
  std::string folder;   ///< --nvme-path
  int64_t threads = 0;  ///< Host threads next to a GPU; 0 for all that are available.

  bool any() const { return optimizer != MemoryTier::kDevice; }
  bool uses(MemoryTier tier) const { return optimizer == tier || parameters == tier; }

  /// Whether gradients are offloaded after each micro-batch. Otherwise they accumulate on the
  /// device and are offloaded once per step.
  bool moves_gradients() const {
    return optimizer == MemoryTier::kDisk || parameters != MemoryTier::kDevice;
  }
};

}  // namespace megalith
