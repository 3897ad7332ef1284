// Where a rank keeps what does not fit on its device.
#pragma once

#include <cstdint>
#include <string>

namespace megalith {

enum class MemoryTier { kDevice, kHost, kDisk };

struct OffloadSettings {
  /// Of the master weights, the optimizer's state and the summed gradients. Off the device, the
  /// host's cores do the updates.
  MemoryTier optimizer = MemoryTier::kDevice;
  /// Of the compute weights. They leave the device only if the optimizer does.
  MemoryTier parameters = MemoryTier::kDevice;
  std::string folder;   ///< On the disk.
  int64_t threads = 0;  ///< Of the host beside a GPU; 0 for all that this process may use.

  bool any() const { return optimizer != MemoryTier::kDevice; }
  bool uses(MemoryTier tier) const { return optimizer == tier || parameters == tier; }

  /// Whether gradients leave after each micro-batch. Otherwise they gather on the device, and leave
  /// once.
  bool moves_gradients() const {
    return optimizer == MemoryTier::kDisk || parameters != MemoryTier::kDevice;
  }
};

}  // namespace megalith
