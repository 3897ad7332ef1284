// The way to transfers between GPUs from code that knows no vendor header.
#pragma once

#include <string>

#include "comm/world.h"

namespace megalith {

/// The PCI address of this thread's GPU.
std::string gpu_address();

/// Host memory that a GPU can copy to directly, for an Arena.
std::shared_ptr<std::byte> reserve_pinned_memory(int64_t bytes);

struct OpenedNccl {
  Carrier carrier;    ///< None without NCCL.
  std::string state;  ///< "NCCL 2.28.3", or why there is none.
};

/// Loads the library, which needs no GPU. The carrier refers to the world.
OpenedNccl open_nccl(World& world);

}  // namespace megalith
