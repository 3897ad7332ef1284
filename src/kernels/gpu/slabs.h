// Passes over a matrix that can also sum over its rows, as the gradients of biases and of a norm's
// weights need. The rows are cut into slabs, each of which leaves its sums in the workspace, and a
// second kernel joins those. The order of the sums depends on the shape alone.
#pragma once

#include <algorithm>
#include <type_traits>
#include <utility>

#include "kernels/gpu/grid.h"
#include "kernels/launch.h"

namespace megalith::gpu {

/// Where the sums over the rows go: those of one or two matrices of one shape. With no first, there
/// is no second either.
struct ColumnSums {
  Destination first;
  Destination second;

  int count() const { return second.tensor ? 2 : first.tensor ? 1 : 0; }
};

/// The most floats that all slabs may leave. They fit in the GEMMs' workspace, so `plan` need not
/// count them.
inline constexpr int64_t kMaxSlabSums = kGemmWorkspaceBytes / 2 / sizeof(float);

/// A row of sums for each slab, for each of the matrices that are summed.
class Slabs {
 public:
  /// Uses the workspace, if there is anything to sum.
  Slabs(GpuDevice& device, Shape shape, int64_t slab_rows, const ColumnSums& sums)
      : rows_(shape.rows),
        slab_rows_(slab_rows),
        count_(divide_up(shape.rows, slab_rows)),
        stride_(round_up(shape.columns, kGroup)),
        parts_(sums.count()) {
    const int64_t bytes = parts_ * count_ * stride_ * size_of(DType::kF32);
    if (bytes > 0) sums_ = static_cast<float*>(device.workspace(bytes));
  }

  __host__ __device__ int64_t count() const { return count_; }
  __device__ int parts() const { return parts_; }
  __device__ int64_t first_row(int64_t slab) const { return slab * slab_rows_; }
  __device__ int64_t end_row(int64_t slab) const { return smaller(rows_, first_row(slab + 1)); }

  __device__ Packed<float>& sums(int part, int64_t slab, int64_t column) const {
    return *reinterpret_cast<Packed<float>*>(sums_ + (part * count_ + slab) * stride_ + column);
  }

  /// Adds up the slabs' sums into `sums`, after the kernel that writes them.
  void join(GpuDevice& device, const ColumnSums& sums) const;

 private:
  int64_t rows_;
  int64_t slab_rows_;
  int64_t count_;
  int64_t stride_;
  int parts_;
  float* sums_ = nullptr;
};

/// The columns that one block takes: a group for each lane.
inline constexpr int64_t kStripColumns = int64_t{kWarp} * kGroup;

template <class Pass>
struct PassTraits {
  using Fetched = decltype(std::declval<Pass>().fetch(0, 0));
  using Sums = decltype(std::declval<Pass>().finish(0, 0, std::declval<Fetched>()));

  static constexpr bool kSums = !std::is_void_v<Sums>;
  static constexpr int kVectors = sizeof(Fetched) / kVectorBytes;

  /// A pass that fetches little needs more blocks on a multiprocessor to keep the memory busy.
  /// These are the most that leave it enough registers.
  static constexpr int kMinBlocks = kVectors == 1 ? 5 : kVectors > 2 ? 2 : kSums ? 3 : 4;
};

/// A block takes one strip of one slab, and its warps take the rows in turn, two at once.
template <class Pass>
__global__ void __launch_bounds__(kBlockThreads, PassTraits<Pass>::kMinBlocks)
    walk_strips(int64_t columns, unsigned strips, Pass pass, Slabs slabs) {
  using Sums = typename PassTraits<Pass>::Sums;
  constexpr bool kSums = PassTraits<Pass>::kSums;
  std::conditional_t<kSums, Sums, PartGroups<1>> totals = {};
  const int warps = static_cast<int>(blockDim.x / kWarp);
  const int64_t slab = blockIdx.x / strips;
  const int64_t column = blockIdx.x % strips * kStripColumns + int64_t{kGroup} * lane();
  const int64_t end = column < columns ? slabs.end_row(slab) : 0;
  const auto finish = [&](int64_t row, const auto& inputs) {
    if constexpr (kSums) {
      const auto terms = pass.finish(row, column, inputs);
#pragma unroll
      for (int i = 0; i < totals.kParts; ++i) totals.of[i] = totals.of[i] + terms.of[i];
    } else {
      pass.finish(row, column, inputs);
    }
  };
  for (int64_t row = slabs.first_row(slab) + warp_in_block(); row < end;
       row += int64_t{2} * warps) {
    const bool has_second = row + warps < end;
    const auto first = pass.fetch(row, column);
    const auto second = pass.fetch(has_second ? row + warps : row, column);
    finish(row, first);
    if (has_second) finish(row + warps, second);
  }
  if constexpr (kSums) {
    MEGALITH_SHARED(Sums[kBlockThreads], of_threads);
    if (slabs.parts() == 0) return;
    of_threads[thread_in_block()] = totals;
    __syncthreads();
    if (column >= columns) return;
    for (int part = warp_in_block(); part < slabs.parts(); part += warps) {
      Group total = {};
      for (int warp = 0; warp < warps; ++warp)
        total = total + of_threads[warp * kWarp + lane()].of[part];
      slabs.sums(part, slab, column) = Packed<float>::of(total);
    }
  }
}

/// For each group of a matrix of this shape, `pass.fetch(row, column)` starts the loads and
/// `pass.finish(row, column, fetched)` does the rest. The PartGroups that it may return are summed.
template <class Pass>
void walk_matrix(GpuDevice& device, Shape shape, const Pass& pass, const ColumnSums& sums = {}) {
  constexpr int64_t kMinSlabRows = 64;
  constexpr int64_t kMaxSummedSlabs = 256;
  int64_t slab_rows = kMinSlabRows;
  if (sums.count() > 0) {
    const int64_t most = kMaxSlabSums / (sums.count() * round_up(shape.columns, kGroup));
    slab_rows =
        std::max(slab_rows, divide_up(shape.rows, std::clamp<int64_t>(most, 1, kMaxSummedSlabs)));
  }
  const Slabs slabs(device, shape, slab_rows, sums);
  const int64_t strips = divide_up(shape.columns, kStripColumns);
  const auto threads = std::min<int64_t>(kBlockThreads, divide_up(shape.rows, 2) * kWarp);
  launch_grid<walk_strips<Pass>>(device, {slabs.count() * strips, static_cast<int>(threads)},
                                 shape.columns, static_cast<unsigned>(strips), pass, slabs);
  slabs.join(device, sums);
}

}  // namespace megalith::gpu
