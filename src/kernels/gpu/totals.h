// Totals in fp64 or int64 over a flat range, in an order that depends on the size alone.
// For fp64, each block sums its share in the vendor's Accumulator.
#pragma once

#include "kernels/gpu/reduce.h"

namespace megalith::gpu {

/// The first kSums of a row of totals are sums, and the rest are maxima. Integers are all sums.
template <int kSums>
struct Combine {
  int total;

  __device__ double operator()(double a, double b) const {
    return total < kSums ? a + b : fmax(a, b);
  }

  __device__ float operator()(float a, float b) const {
    return total < kSums ? a + b : fmaxf(a, b);
  }

  __device__ int64_t operator()(int64_t a, int64_t b) const { return a + b; }
};

/// Each block gives a row of totals for its share of the groups.
template <int kSums, int kCount, class Total, class Terms>
__global__ void __launch_bounds__(kBlockThreads)
    total_shares(int64_t size, Terms terms, Total* shares) {
  const int64_t step = int64_t{gridDim.x} * blockDim.x * kGroup;
  if constexpr (requires { terms.start(); }) terms.start();
  Total totals[kCount] = {};
  for (int64_t at = thread_in_grid() * kGroup; at < size; at += step) terms(at, totals);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const Total total = reduce_block(totals[i], Combine<kSums>{i});
    if (thread_in_block() == 0) shares[block_in_grid() * kCount + i] = total;
  }
}

/// Each block joins the shares of one total.
template <int kSums, class Part, class Total>
__global__ void join_shares(const Part* shares, int64_t count, Total* totals) {
  const Combine<kSums> combine{static_cast<int>(block_in_grid())};
  Total value = 0;
  for (int64_t i = thread_in_block(); i < count; i += blockDim.x) {
    value = combine(value, Total{shares[i * gridDim.x + combine.total]});
  }
  value = reduce_block(value, combine);
  if (thread_in_block() == 0) totals[combine.total] = combine(totals[combine.total], value);
}

/// `terms(at, own)` adds the group that starts at `at` to a thread's own kCount totals. In the end
/// those are combined into `totals`, unless that is null. If there is a `terms.start()`, every
/// thread calls it first. Uses the workspace.
template <int kSums, int kCount = kSums, class Total, class Terms>
void add_to_totals(GpuDevice& device, int64_t size, Total* totals, const Terms& terms) {
  constexpr int64_t kMaxBlocks = 1024;
  const int64_t blocks = std::min(divide_up(size, int64_t{kBlockThreads} * kGroup), kMaxBlocks);
  using Part = std::conditional_t<std::is_same_v<Total, double>, Accumulator, Total>;
  auto* shares = static_cast<Part*>(device.workspace(blocks * kCount * int64_t{sizeof(Part)}));
  launch_grid<total_shares<kSums, kCount, Part, Terms>>(device, {blocks}, size, terms, shares);
  if (totals != nullptr)
    launch_grid<join_shares<kSums, Part, Total>>(device, {kCount}, shares, blocks, totals);
}

}  // namespace megalith::gpu
