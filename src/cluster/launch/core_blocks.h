// Chooses the cores of each rank of a host from the locations of their GPUs.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/files.h"

namespace megalith {

/// For ranks whose GPUs have these PCI addresses: equal blocks of the `allowed` physical cores near
/// each GPU. Empty if those cores are unknown or too few. `root` is the folder that holds `sys`.
std::vector<std::vector<int>> core_blocks(const Path& root, std::span<const std::string> gpus,
                                          const std::vector<int>& allowed);

}  // namespace megalith
