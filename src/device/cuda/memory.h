// The memory of this thread's current GPU.
#pragma once

#include <functional>

#include "device/device.h"

namespace megalith {

struct GpuMemory {
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
};

GpuMemory gpu_memory();

/// Each arena is one range of virtual addresses that grows without moving, so a dry run predicts
/// the reserved memory to the byte. `held` returns what both have reserved, for the out-of-memory
/// message.
Arenas gpu_arenas(const std::function<int64_t()>& held);

}  // namespace megalith
