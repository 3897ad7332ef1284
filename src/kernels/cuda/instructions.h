// The few Ampere instructions that we name ourselves. tests/cuda_emulation has a stand-in for each.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>

#include <cstdint>
#include <type_traits>

namespace megalith::gpu {

/// c[16, 8] += a[16, 16] · b[16, 8] on the tensor cores, for a whole warp and a 16-bit type T.
/// With g = lane / 4 and t = lane % 4 * 2, a lane holds these pairs of neighbours, lower one first:
///   a: (g, t), (g + 8, t), (g, t + 8), (g + 8, t + 8), each along its row;
///   b: (t, g), (t + 8, g), each down its column;
///   c: (g, t), (g + 8, t), each along its row.
template <class T>
__device__ void multiply_fragments(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
#define MEGALITH_MMA(type)                                                  \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, __half>) {
    MEGALITH_MMA("f16");
  } else {
    MEGALITH_MMA("bf16");
  }
#undef MEGALITH_MMA
}

/// Starts to copy 16 aligned bytes from global to shared memory.
__device__ inline void start_copy(void* to, const void* from) {
  __pipeline_memcpy_async(to, from, 16);
}

/// Waits for the copies that this thread has started.
__device__ inline void finish_copies() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
}

}  // namespace megalith::gpu
