// The shared memory that a launch asks for with Grid::shared_bytes.
#pragma once

#include <cuda_runtime.h>

namespace megalith::gpu {

/// What a block may have on every GPU from Ampere on, static variables included.
inline constexpr int kMostSharedBytes = 99 * 1024;

extern __shared__ uint4 dynamic_shared_memory[];

template <class Layout>
__device__ Layout& shared_memory() {
  return *reinterpret_cast<Layout*>(dynamic_shared_memory);
}

}  // namespace megalith::gpu
