// A block runs a task of kernels/delta_chunks.h, in fp32 without tensor cores. Its matrices do not
// fit in shared memory, so they lie in the workspace.
#include "kernels/delta_rule.h"

#include "kernels/delta_chunks.h"
#include "kernels/gpu/reduce.h"

namespace megalith {
namespace {

using namespace gpu;
using delta_chunks::View;

/// A tensor of any compute type. Few of the kernel's accesses are to its operands, so one instance
/// serves all types.
struct AnyMatrix {
  explicit AnyMatrix(const Tensor& tensor)
      : data(tensor.data()), stride(tensor.stride()), type(tensor.type()) {}

  __device__ explicit operator bool() const { return data != nullptr; }

  __device__ float get(int64_t row, int64_t column) const {
    if (type == DType::kBF16) return static_cast<float>(at<Bf16>(row, column));
    if (type == DType::kF16) return static_cast<float>(at<Half>(row, column));
    return at<float>(row, column);
  }

  __device__ void set(int64_t row, int64_t column, float value) const {
    if (type == DType::kBF16) at<Bf16>(row, column) = static_cast<Bf16>(value);
    if (type == DType::kF16) at<Half>(row, column) = static_cast<Half>(value);
    if (type == DType::kF32) at<float>(row, column) = value;
  }

  template <class T>
  __device__ T& at(int64_t row, int64_t column) const {
    return static_cast<T*>(data)[row * stride + column];
  }

  void* data;
  int64_t stride;
  DType type;
};

/// The team of kernels/delta_chunks.h.
struct OneBlock {
  using Operand = AnyMatrix;

  template <class Body>
  __device__ static void for_each(int count, const Body& body) {
    for (int i = thread_in_block(); i < count; i += kBlockThreads) body(i);
    __syncthreads();
  }

  template <class Body>
  __device__ static void for_each(const View& x, const Body& body) {
    for_each(x.rows * x.columns, [&](int i) { body(i / x.columns, i % x.columns); });
  }

  __device__ static Packed<float>& group_at(const View& x, int i, int j) {
    return *reinterpret_cast<Packed<float>*>(&x(i, j));
  }

  /// A thread computes a group in each of four rows.
  __device__ static void multiply(const View& out, const View& a, const View& b,
                                  Write write = Write::kOverwrite) {
    constexpr int kRows = 4;
    const auto groups = static_cast<int>(divide_up(out.columns, kGroup));
    for_each(static_cast<int>(divide_up(out.rows, kRows)) * groups, [&](int tile) {
      const int i = tile / groups * kRows;
      const int j = tile % groups * kGroup;
      Group sums[kRows] = {};
      for (int p = 0; p < a.columns; ++p) {
        const Group right = Packed<float>(group_at(b, p, j)).unpack();
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
          if (i + r >= out.rows) continue;
          sums[r] = sums[r] + right * a.data[(i + r) * a.row_step + p * a.column_step];
        }
      }
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (i + r >= out.rows) continue;
        Packed<float>& result = group_at(out, i + r, j);
        result = Packed<float>::of(write == Write::kAdd ? result.unpack() + sums[r] : sums[r]);
      }
    });
  }

  __device__ static void transpose(const View& out, const View& x) {
    for_each(out, [&](int i, int j) { out(i, j) = x(j, i); });
  }

  __device__ static void dot_rows(float* out, const View& a, const View& b,
                                  Write write = Write::kOverwrite) {
    for (int i = warp_in_block(); i < a.rows; i += kBlockThreads / kWarp) {
      float total = 0;
      for (int j = lane(); j < a.columns; j += kWarp) total += a(i, j) * b(i, j);
      total = reduce_lanes(total, Plus{});
      if (lane() == 0) out[i] = write == Write::kAdd ? out[i] + total : total;
    }
    __syncthreads();
  }

  __device__ static void load(const View& x, const AnyMatrix& from, int64_t row, int64_t column) {
    for_each(x, [&](int i, int j) { x(i, j) = from.get(row + i, column + j); });
  }

  __device__ static void store(const View& x, const AnyMatrix& to, int64_t row, int64_t column,
                               Write write = Write::kOverwrite) {
    for_each(x, [&](int i, int j) {
      const float before = write == Write::kAdd ? to.get(row + i, column + j) : 0;
      to.set(row + i, column + j, before + x(i, j));
    });
  }
};

using DeltaCall = delta_chunks::Call<AnyMatrix>;

template <bool kIsBackward>
__global__ void __launch_bounds__(kBlockThreads)
    run_delta_tasks(DeltaCall call, int64_t tasks, float* workspace, int64_t scratch_floats) {
  float* scratch = workspace + block_in_grid() * scratch_floats;
  for (int64_t task = block_in_grid(); task < tasks; task += gridDim.x) {
    if constexpr (kIsBackward) {
      delta_chunks::backward<OneBlock>(call, task, scratch);
    } else {
      delta_chunks::forward<OneBlock>(call, task, scratch);
    }
  }
}

template <bool kIsBackward>
void launch_delta_tasks(GpuDevice& device, const DeltaCall& call, int64_t tasks_per_segment) {
  const int64_t tasks = call.segments * tasks_per_segment;
  const int64_t blocks = delta_chunks::gpu_blocks(tasks);
  const int64_t floats = delta_chunks::scratch_floats(call.heads);
  auto* workspace = static_cast<float*>(device.workspace(blocks * floats * size_of(DType::kF32)));
  launch_grid<run_delta_tasks<kIsBackward>>(device, {blocks}, call, tasks, workspace, floats);
}

}  // namespace

void DeltaRule::run(GpuDevice& device) const {
  launch_delta_tasks</*kIsBackward=*/false>(device, DeltaCall(*this), operands.heads.values);
}

void DeltaRuleBackward::run(GpuDevice& device) const {
  launch_delta_tasks</*kIsBackward=*/true>(device, DeltaCall(*this), operands.heads.keys);
}

}  // namespace megalith
