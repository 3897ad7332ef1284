// What kernels/gpu/language.h asks of a vendor, for nvcc. Only that header includes this one.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "device/cuda/cuda_device.h"
#include "kernels/cuda/instructions.h"

#define MEGALITH_HAS_MMA 1
#define MEGALITH_HAS_FP8 1
#define MEGALITH_SHARED(Type, name) __shared__ std::type_identity_t<Type> name

namespace megalith::gpu {

using Bf16 = __nv_bfloat16;
using Half = __half;
using Accumulator = double;

template <class T>
__device__ auto round_pair(float low, float high) {
  if constexpr (std::is_same_v<T, Half>) {
    return __floats2half2_rn(low, high);
  } else {
    return __floats2bfloat162_rn(low, high);
  }
}

__device__ inline int thread_in_loop() { return static_cast<int>(threadIdx.x); }

extern __shared__ uint4 dynamic_shared_memory[];

__device__ inline void* dynamic_shared() { return dynamic_shared_memory; }

template <auto kKernel, RegisterUse, class... Arguments>
void queue_kernel(GpuDevice& device, Grid grid, const Arguments&... arguments) {
  if (grid.shared_bytes > 0) {
    check_cuda(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    grid.shared_bytes),
               "give a kernel its shared memory");
  }
  const cudaLaunchConfig_t config = {dim3(grid.blocks), dim3(grid.threads),
                                     static_cast<size_t>(grid.shared_bytes),
                                     as_cuda(device).stream()};
  check_cuda(cudaLaunchKernelEx(&config, kKernel, arguments...), "launch a kernel");
}

}  // namespace megalith::gpu
