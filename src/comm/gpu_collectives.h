// The collectives library of the GPU vendor that the program is linked with: NCCL or oneCCL.
#pragma once

#include <string>

#include "comm/world.h"

namespace megalith {

struct GpuCollectives {
  LinkWrapper wrapper;  ///< Empty without the library.
  std::string state;    ///< "NCCL 2.28.3", or why the library is unavailable.
};

/// Loads the library, which needs no GPU. The wrapper refers to the world.
GpuCollectives open_gpu_collectives(World& world);

}  // namespace megalith
