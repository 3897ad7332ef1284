#include "kernels/sum.h"

#include "kernels/gpu/reduce.h"
#include "kernels/gpu/slabs.h"
#include "kernels/gpu/totals.h"

namespace megalith {
namespace {

using namespace gpu;

template <class T>
struct Elements {
  Matrix<T> x;

  __device__ Packed<T> fetch(int64_t row, int64_t column) const { return x.fetch(row, column); }
  __device__ PartGroups<1> finish(int64_t, int64_t, const Packed<T>& fetched) const {
    return {{fetched.unpack()}};
  }
};

template <class T>
void sum_all(GpuDevice& device, const SumAll& call) {
  const auto x = matrix<T>(call.x.view({1, call.x.size()}));
  const bool squares = call.squares;
  const auto terms = [=] __device__(int64_t at, Accumulator* total) {
    for (const Accumulator value : x.load(0, at).values) *total += squares ? value * value : value;
  };
  add_to_totals<1>(device, x.columns, call.total.data<double>(), terms);
}

template <class T>
void sum_magnitudes(GpuDevice& device, const SumMagnitudes& call) {
  using enum SumMagnitudes::Total;
  const auto flat = matrix<T>(call.x.view({1, call.x.size()}));
  const auto terms = [=] __device__(int64_t at, Accumulator* own) {
    for (const float value : flat.load(0, at).values) {
      const Accumulator magnitude = fabsf(value);
      own[kSquares] += magnitude * magnitude;
      own[kMagnitudes] += magnitude;
      own[kRoots] += sqrtf(fabsf(value));
      own[kNonZeros] += value == 0 ? 0 : 1;
      own[kLargest] = std::fmax(own[kLargest], magnitude);
    }
  };
  add_to_totals<kLargest, kTotals>(device, flat.columns, call.totals.data<double>(), terms);
}

/// A block takes a column.
__global__ void __launch_bounds__(kBlockThreads) max_columns(Matrix<float> x, float* largest) {
  const int64_t column = block_in_grid();
  float own = -INFINITY;
  for (int64_t row = thread_in_block(); row < x.rows; row += kBlockThreads)
    own = fmaxf(own, x.at(row, column));
  own = reduce_block(own, Maximum{});
  if (thread_in_block() == 0) largest[column] = fmaxf(largest[column], own);
}

}  // namespace

void SumColumns::run(GpuDevice& device) const {
  with_type(x.type(),
            [&]<class T>(T) { walk_matrix(device, x.shape(), Elements<T>{matrix<T>(x)}, {sums}); });
}

void MaxColumns::run(GpuDevice& device) const {
  launch_grid<max_columns>(device, {x.columns()}, matrix<float>(x), largest.data<float>());
}

void SumAll::run(GpuDevice& device) const {
  if (const auto exact = exactly()) return exact->run(device);
  with_type(x.type(), [&]<class T>(T) { sum_all<T>(device, *this); });
}

void SumMagnitudes::run(GpuDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { sum_magnitudes<T>(device, *this); });
}

void SumTable::run(GpuDevice& device) const {
  const auto terms = matrix<double>(table);
  auto* totals = sums.data<double>();
  for_each_thread(device, terms.columns, [=] __device__(int64_t column) {
    double total = 0;
    for (int64_t row = 0; row < terms.rows; ++row) total += terms.at(row, column);
    totals[column] = total;
  });
}

}  // namespace megalith
