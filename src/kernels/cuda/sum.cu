#include "kernels/sum.h"

#include "kernels/cuda/reduce.h"

namespace megalith {
namespace {

using namespace gpu;

constexpr int64_t kMostBlocks = 1024;

/// Each block sums its share of the one row of `x`.
__global__ void sum_shares(Matrix<float> x, bool squares, double* shares) {
  const int64_t step = int64_t{gridDim.x} * blockDim.x * kGroup;
  double total = 0;
  for (int64_t column = thread_in_grid() * kGroup; column < x.columns; column += step) {
    for (const double value : x.load(0, column).values) total += squares ? value * value : value;
  }
  total = reduce_block(total, Plus{});
  if (thread_in_block() == 0) shares[block_in_grid()] = total;
}

__global__ void add_shares(const double* shares, int64_t count, double* total) {
  double value = 0;
  for (int64_t i = thread_in_block(); i < count; i += blockDim.x) value += shares[i];
  value = reduce_block(value, Plus{});
  if (thread_in_block() == 0) *total += value;
}

}  // namespace

void SumColumns::run(CudaDevice& device) const {
  with_type(x.type(),
            [&]<class T>(T) { sum_columns(device, x.shape(), Elements<T>{matrix<T>(x)}, sums); });
}

void SumAll::run(CudaDevice& device) const {
  const int64_t blocks =
      std::min(divide_up(x.size(), int64_t{kBlockThreads} * kGroup), kMostBlocks);
  auto* shares = static_cast<double*>(device.workspace(blocks * size_of(DType::kF64)));
  launch_grid(device, {blocks}, sum_shares, matrix<float>(x.view({1, x.size()})), squares, shares);
  launch_grid(device, {1}, add_shares, shares, blocks, total.data<double>());
}

}  // namespace megalith
