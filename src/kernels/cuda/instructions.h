// The few Ampere instructions that we name ourselves. tests/cuda_emulation has a stand-in for each.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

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

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// ldmatrix: a warp loads four 8 x 8 matrices of a 16-bit type from shared memory. Lane 8 i + j
/// names row j of matrix i, which is 16 aligned bytes. With g and t as above, a lane gets of each
/// matrix the pair at (g, t) along its row; or if kTransposed, the pair at (t, g) down its column.
template <bool kTransposed>
__device__ void load_fragments(uint32_t (&to)[4], const void* row) {
#define MEGALITH_LDMATRIX(modifier)                                                        \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                        \
               : "r"(shared_address(row))                                                  \
               : "memory")
  if constexpr (kTransposed) {
    MEGALITH_LDMATRIX(".trans");
  } else {
    MEGALITH_LDMATRIX("");
  }
#undef MEGALITH_LDMATRIX
}

/// cp.async: starts to copy 16 aligned bytes from global to shared memory. If they do not exist,
/// nothing is read and zeros are written.
__device__ inline void start_copy(void* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(exists ? 16 : 0)
               : "memory");
}

/// Waits for the copies that this thread has started.
__device__ inline void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Stores four words to 16 aligned bytes of global memory. The compiler may split an assignment
/// that it predicates into four stores.
__device__ inline void store_vector(void* to, const uint32_t* words) {
  asm volatile("st.global.v4.b32 [%0], {%1,%2,%3,%4};"
               :
               : "l"(__cvta_generic_to_global(to)), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                 "r"(words[3])
               : "memory");
}

/// 2^x within 2 units in the last place, in one instruction. Subnormal numbers count as 0.
__device__ inline float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// 1 / x within 1 unit in the last place, likewise.
__device__ inline float fast_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

}  // namespace megalith::gpu
