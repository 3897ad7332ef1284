#include "kernels/fp8.h"

#include "kernels/gpu/to_fp8.h"

namespace megalith {
namespace {

using namespace gpu;

__global__ void __launch_bounds__(kMaxBlockThreads)
    find_scale(const uint32_t* magnitudes, int64_t count, DType type, float* scale) {
  uint32_t largest = 0;
  for (int64_t i = thread_in_block(); i < count; i += kMaxBlockThreads)
    largest = larger(largest, magnitudes[i]);
  largest = reduce_block(largest, Maximum{});
  if (thread_in_block() > 0) return;
  *scale = fp8_scale(magnitude_bits(through_bf16(same_bits<float>(largest))), type);
}

struct StoredSource {
  Matrix<Bf16> x;

  __device__ PartGroups<1> operator()(int64_t row, int64_t column) const {
    return {{x.load(row, column)}};
  }
};

struct SumCodes {
  Matrix<uint8_t> transposed;
  const float* scale;
  Fp8Kind kind;
  float* sums;
  bool adds;

  __device__ void operator()(int64_t column) const {
    const float total = *scale * sum_row(transposed.columns, [&](int64_t token) {
      return decode(*reinterpret_cast<const uint64_t*>(&transposed.at(column, token)), kind);
    });
    if (lane() == 0) sums[column] = adds ? sums[column] + total : total;
  }
};

}  // namespace

void gpu::write_fp8_scale(GpuDevice& device, const uint32_t* magnitudes, int64_t count,
                          const Fp8Matrix& out) {
  launch_grid<find_scale>(device, {1, kMaxBlockThreads}, magnitudes, count, out.type(),
                          out.scale.data<float>());
}

void ToFp8::run(GpuDevice& device) const {
  with_fp8([&]<class T>(T) { cast_to_fp8(device, x.shape(), StoredSource{matrix<T>(x)}, out); });
}

void SumFp8Columns::run(GpuDevice& device) const {
  with_fp8([&](auto) {
    for_each_warp(device, x.transposed.rows(),
                  SumCodes{matrix<uint8_t>(x.transposed), x.scale.data<float>(), fp8_kind(x.type()),
                           sums.tensor.data<float>(), sums.adds()});
  });
}

}  // namespace megalith
