// Where the kernels are tested.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "device/device.h"

namespace megalith {

/// Devices that can reach each other's tensors, and that must all give the same bits.
using Devices = std::vector<std::shared_ptr<Device>>;

struct Platform {
  std::string name;  ///< Part of its tests' names: letters, digits and underscores.
  std::function<Devices()> open;
  bool has_fp8 = true;  ///< Whether its FP8 kernels are built.
};

/// Those that this build and this machine have.
std::vector<Platform> platforms();

}  // namespace megalith
