// What the rest of the engine needs from CUDA and NCCL to communicate, without vendor headers.
#pragma once

#include <string>

#include "comm/world.h"

namespace megalith {

/// The PCI address of this thread's GPU.
std::string gpu_address();

/// Pinned host memory for an Arena.
std::shared_ptr<std::byte> reserve_pinned_memory(int64_t bytes);

struct OpenedNccl {
  LinkWrapper wrapper;  ///< Empty without NCCL.
  std::string state;    ///< "NCCL 2.28.3", or why NCCL is unavailable.
};

/// Loads the library, which needs no GPU. The wrapper refers to the world.
OpenedNccl open_nccl(World& world);

}  // namespace megalith
