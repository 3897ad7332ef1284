// The way into the CUDA device from code that knows no vendor header.
#pragma once

#include <memory>
#include <string>

#include "device/open.h"

namespace megalith {

struct OpenedGpu {
  std::unique_ptr<Device> device;  ///< None if CUDA sees no card.
  std::string problem;             ///< Why it sees none, and what to change.
};

/// Opens the visible card whose turn it is. It refuses one that is too old, or lacks its libraries.
OpenedGpu open_gpu(const DeviceSettings& settings);

}  // namespace megalith
