// Which of SYCL's devices a rank takes. It needs no vendor header, so that every build tests it.
#pragma once

#include <optional>
#include <span>

namespace megalith {

/// A root device, as ZE_AFFINITY_MASK and ONEAPI_DEVICE_SELECTOR have left it.
struct SyclDevice {
  /// From the best to the worst.
  enum Kind { kDiscreteGpu, kIntegratedGpu, kCpu };

  Kind kind = kDiscreteGpu;
  bool is_level_zero = true;  ///< OpenCL may list the same GPUs again.
  /// Under Level Zero's COMPOSITE hierarchy a root device is a GPU, with its tiles as sub-devices.
  /// Under FLAT it is a tile, and has none.
  int sub_devices = 0;
};

struct TileChoice {
  int root = 0;
  std::optional<int> sub_device;

  bool operator==(const TileChoice&) const = default;
};

/// A host's ranks take the tiles of the best kind of device in turn. Only a discrete GPU will do,
/// unless the user has asked for SYCL.
std::optional<TileChoice> choose_tile(std::span<const SyclDevice> devices, int local_rank,
                                      bool is_asked_for);

}  // namespace megalith
