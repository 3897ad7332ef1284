#include "kernels/gpu/slabs.h"

namespace megalith::gpu {
namespace {

/// The groups that a block joins: one line of the cache from each slab.
constexpr int kJoinedGroups = 4;
constexpr int kJoinedColumns = kJoinedGroups * kGroup;

struct JoinedRow {
  explicit JoinedRow(const Destination& to) : sums(to.tensor.data<float>()), adds(to.adds()) {}

  float* sums;
  bool adds;
};

__global__ void __launch_bounds__(kBlockThreads)
    join_slabs(Slabs slabs, int64_t columns, JoinedRow first, JoinedRow second) {
  MEGALITH_SHARED(Group[kBlockThreads], of_threads);
  const int threads = static_cast<int>(blockDim.x);
  const int thread = thread_in_block();
  const int part = static_cast<int>(blockIdx.x % slabs.parts());
  const int64_t start = int64_t{blockIdx.x / slabs.parts()} * kJoinedColumns;
  const int64_t column = start + int64_t{thread % kJoinedGroups} * kGroup;
  const int64_t end = column < columns ? slabs.count() : 0;
  Group own = {};
#pragma unroll 4
  for (int64_t slab = thread / kJoinedGroups; slab < end; slab += threads / kJoinedGroups)
    own = own + Packed<float>(slabs.sums(part, slab, column)).unpack();
  of_threads[thread] = own;
  __syncthreads();
  if (thread >= kJoinedColumns || start + thread >= columns) return;
  float total = 0;
  for (int i = thread / kGroup; i < threads; i += kJoinedGroups)
    total += of_threads[i][thread % kGroup];
  const JoinedRow to = part == 0 ? first : second;
  to.sums[start + thread] = to.adds ? to.sums[start + thread] + total : total;
}

}  // namespace

void Slabs::join(GpuDevice& device, const ColumnSums& sums) const {
  if (parts_ == 0) return;
  const int64_t columns = sums.first.tensor.columns();
  const auto threads = std::min<int64_t>(kBlockThreads, round_up(count_ * kJoinedGroups, kWarp));
  launch_grid<join_slabs>(device,
                          {parts_ * divide_up(columns, kJoinedColumns), static_cast<int>(threads)},
                          *this, columns, JoinedRow(sums.first), JoinedRow(sums.second));
}

}  // namespace megalith::gpu
