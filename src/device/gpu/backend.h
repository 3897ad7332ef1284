// The entry points of the GPU vendor that the program is linked with, if any.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "device/open.h"

namespace megalith {

/// None in a build for CPUs alone.
std::optional<DeviceKind> built_gpu_kind();

struct OpenedGpu {
  std::unique_ptr<Device> device;  ///< Null if the vendor's runtime sees no GPU.
  std::string problem;             ///< Why it sees none, and what to change.
};

/// Opens the local rank's GPU. It refuses one that is too old, or whose libraries are missing.
OpenedGpu open_gpu(const DeviceSettings& settings);

/// Ranges that label a thread's work in the vendor's profilers. They need no GPU.
void push_range(const char* label);
void pop_range();

}  // namespace megalith
