// A GPU's memory for the arenas: one range of virtual addresses each, which grows without moving.
// A dry device can then tell to the byte what a job will reserve.
#pragma once

#include <functional>

#include "device/device.h"

namespace megalith {

struct GpuMemory {
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
};

/// Of this thread's GPU.
GpuMemory gpu_memory();

/// On this thread's GPU. `held` tells what both have reserved, for the message when memory runs
/// out.
Arenas gpu_arenas(const std::function<int64_t()>& held);

}  // namespace megalith
