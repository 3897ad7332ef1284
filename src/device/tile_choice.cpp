#include "device/tile_choice.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace megalith {

std::optional<TileChoice> choose_tile(std::span<const SyclDevice> devices, int local_rank,
                                      bool is_asked_for) {
  if (devices.empty()) return std::nullopt;
  const auto preference = [](const SyclDevice& device) {
    return std::pair(device.kind, !device.is_level_zero);
  };
  const SyclDevice& best = *std::ranges::min_element(devices, {}, preference);
  if (best.kind != SyclDevice::kDiscreteGpu && !is_asked_for) return std::nullopt;
  std::vector<TileChoice> tiles;
  for (int root = 0; root < std::ssize(devices); ++root) {
    if (preference(devices[root]) != preference(best)) continue;
    if (devices[root].sub_devices == 0) tiles.push_back({root});
    for (int tile = 0; tile < devices[root].sub_devices; ++tile) tiles.push_back({root, tile});
  }
  return tiles[local_rank % tiles.size()];
}

}  // namespace megalith
