#include "kernels/exact_sum.h"

#include "kernels/gpu/totals.h"

namespace megalith {
namespace {

using namespace gpu;

static_assert(AddExactly::kRun % kGroup == 0);

/// A run is a group. The first one lacks `skew` elements.
template <class T>
struct ExactTerms {
  Matrix<T> x;
  AddExactly::Terms terms;
  int64_t skew;

  __device__ float term_of(float value) const {
    if (terms == AddExactly::Terms::kSquares) return value * value;
    if (terms == AddExactly::Terms::kValues) return value;
    return terms == AddExactly::Terms::kMagnitudes ? fabsf(value) : sqrtf(fabsf(value));
  }

  __device__ void operator()(int64_t at, int64_t* own) const {
    const int64_t start = at > skew ? at - skew : 0;
    const int64_t end = smaller(at + kGroup - skew, x.columns);
    const Group run = x.column_range(start, end - start).load(0, 0);
    exact_sum::add(sum(map([&](float value) { return term_of(value); }, run)), own);
  }
};

void round_exact_sums(GpuDevice& device, const int64_t* sums, double* values, int64_t count) {
  for_each_thread(device, count, [=] __device__(int64_t i) {
    values[i] = exact_sum::value(sums + i * exact_sum::kWords);
  });
}

}  // namespace

void AddExactly::run(GpuDevice& device) const {
  const int64_t skew = first % kGroup;
  with_type(x.type(), [&]<class T>(T) {
    add_to_totals<exact_sum::kWords>(device, skew + x.size(), total.data<int64_t>(),
                                     ExactTerms<T>{matrix<T>(x.view({1, x.size()})), terms, skew});
  });
}

void RoundExactSums::run(GpuDevice& device) const {
  round_exact_sums(device, sums.data<int64_t>(), values.data<double>(), sums.rows());
}

}  // namespace megalith
