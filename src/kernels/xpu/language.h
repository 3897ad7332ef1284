// What kernels/gpu/language.h asks of a vendor, in SYCL. Only that header includes this one. A
// block is a work-group, and a warp is a sub-group.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <sycl/sycl.hpp>
#include <type_traits>

#include "device/xpu/xpu_device.h"

#define __host__
#define __device__
#define __global__ inline
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)

#define threadIdx (::megalith::gpu::Dimension(::megalith::gpu::work_item().get_local_id(0)))
#define blockIdx (::megalith::gpu::Dimension(::megalith::gpu::work_item().get_group(0)))
#define blockDim (::megalith::gpu::Dimension(::megalith::gpu::work_item().get_local_range(0)))
#define gridDim (::megalith::gpu::Dimension(::megalith::gpu::work_item().get_group_range(0)))

#define MEGALITH_HAS_MMA 0
#define MEGALITH_HAS_FP8 0
#define MEGALITH_SHARED(Type, name)                                          \
  auto& name = *::sycl::ext::oneapi::group_local_memory_for_overwrite<Type>( \
      ::megalith::gpu::work_item().get_group())

namespace megalith::gpu {

/// SYCL's own bfloat16 links a library into each kernel at run time, on which its cache of compiled
/// kernels crashes.
struct Bf16 {
  Bf16() = default;

  /// Rounds to the nearest even value, and keeps NaN.
  explicit Bf16(float x) {
    const auto word = sycl::bit_cast<uint32_t>(x);
    bits = x != x ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
  }

  explicit operator float() const { return sycl::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

using Half = sycl::half;
using Accumulator = float;

struct alignas(8) float2 {
  float x, y;
};

struct alignas(16) float4 {
  float x, y, z, w;
};

struct Dimension {
  explicit Dimension(size_t value) : x(static_cast<unsigned>(value)) {}

  unsigned x;
};

inline sycl::nd_item<1> work_item() { return sycl::ext::oneapi::this_work_item::get_nd_item<1>(); }

/// Intel Max has no loads at a constant offset. Given a plain index, the compiler would find the
/// address of each element of a tile ahead of the loop, and spill them all. It cannot move this.
inline int thread_in_loop() {
  const sycl::sub_group lanes = work_item().get_sub_group();
  const unsigned first = sycl::group_broadcast(lanes, threadIdx.x);
  return static_cast<int>((first + lanes.get_local_linear_id()) % 1024);
}

inline void __syncthreads() { sycl::group_barrier(work_item().get_group()); }

template <class T>
T __shfl_sync(unsigned /*all_lanes*/, T value, int lane) {
  const sycl::sub_group lanes = work_item().get_sub_group();
  return sycl::select_from_group(lanes, value, lane & (lanes.get_max_local_range()[0] - 1));
}

template <class T>
T __shfl_xor_sync(unsigned /*all_lanes*/, T value, int bits) {
  return sycl::permute_group_by_xor(work_item().get_sub_group(), value, bits);
}

inline unsigned __ballot_sync(unsigned /*all_lanes*/, bool vote) {
  unsigned bits = 0;
  sycl::ext::oneapi::group_ballot(work_item().get_sub_group(), vote).extract_bits(bits);
  return bits;
}

inline int __ffs(int bits) { return bits == 0 ? 0 : sycl::ctz(bits) + 1; }

template <class T>
uint32_t round_pair(float low, float high) {
  using Rounded = std::conditional_t<std::is_same_v<T, Half>, Half, Bf16>;
  const auto bits = [](float x) -> uint32_t { return sycl::bit_cast<uint16_t>(Rounded(x)); };
  return bits(low) | bits(high) << 16;
}

inline void* dynamic_shared() {
  return sycl::ext::oneapi::experimental::get_work_group_scratch_memory();
}

/// There are no asynchronous copies to local memory, so it is complete on return.
inline void start_copy(void* to, const void* from, bool exists) {
  *static_cast<sycl::uint4*>(to) = exists ? *static_cast<const sycl::uint4*>(from) : sycl::uint4(0);
}

inline void finish_copies() {}

inline void store_vector(void* to, const uint32_t* words) {
  *static_cast<sycl::uint4*>(to) = {words[0], words[1], words[2], words[3]};
}

inline float fast_exp2(float x) { return sycl::exp2(x); }

inline float fast_reciprocal(float x) { return 1 / x; }

/// A hardware thread runs one sub-group, in 128 or, if the compiler finds that it needs them, 256
/// registers of 16 floats. Tiles need twice what that leaves each of 32 lanes.
template <RegisterUse kUse, class Body>
struct SyclKernel {
  Body body;

  void operator()(sycl::nd_item<1> /*item*/) const { body(); }

  auto get(sycl::ext::oneapi::experimental::properties_tag) const {
    using namespace sycl::ext::oneapi::experimental;
    return properties{sub_group_size < kUse == RegisterUse::kTiles ? kWarp / 2 : kWarp > };
  }
};

template <auto kKernel, RegisterUse kUse, class... Arguments>
void queue_kernel(GpuDevice& device, Grid grid, const Arguments&... arguments) {
  using namespace sycl::ext::oneapi::experimental;
  const auto body = [=] { kKernel(arguments...); };
  const sycl::nd_range<1> range(grid.blocks * grid.threads, grid.threads);
  // A kernel that names the dynamic memory must be given some, even if it then uses none.
  const work_group_scratch_size shared(std::max(grid.shared_bytes, 16));
  nd_launch(as_xpu(device).sycl_queue(), launch_config{range, properties{shared}},
            SyclKernel<kUse, decltype(body)>{body});
}

}  // namespace megalith::gpu
