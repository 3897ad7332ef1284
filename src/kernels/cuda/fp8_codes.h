// NVIDIA's conversions to and from FP8. Only kernels/gpu/to_fp8.h includes this header.
#pragma once

#include <cuda_fp8.h>

#include "kernels/gpu/matrix.h"

// Before Ada a conversion is a long routine, which must not be inlined.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
#define MEGALITH_CONVERTS_FP8 __noinline__
#else
#define MEGALITH_CONVERTS_FP8
#endif

namespace megalith::gpu {

using Fp8Kind = __nv_fp8_interpretation_t;

inline Fp8Kind fp8_kind(DType type) { return type == DType::kE4M3 ? __NV_E4M3 : __NV_E5M2; }

/// The codes of a group, the first in the lowest byte.
MEGALITH_CONVERTS_FP8 __device__ inline uint64_t encode(const Group& x, float factor,
                                                        Fp8Kind kind) {
  const Group scaled = Packed<Bf16>::of(x).unpack() * factor;
  uint64_t codes = 0;
#pragma unroll
  for (int i = 0; i < kGroup; i += 2) {
    const float2 pair = {scaled[i], scaled[i + 1]};
    codes |= uint64_t{__nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, kind)} << 8 * i;
  }
  return codes;
}

__device__ inline Group decode(uint64_t codes, Fp8Kind kind) {
  Group group;
#pragma unroll
  for (int i = 0; i < kGroup; ++i)
    group[i] = __half2float(__nv_cvt_fp8_to_halfraw(codes >> 8 * i & 0xff, kind));
  return group;
}

}  // namespace megalith::gpu
