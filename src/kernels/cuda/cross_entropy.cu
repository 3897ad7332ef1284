#include "kernels/cross_entropy.h"

#include <cfloat>

#include "kernels/cuda/reduce.h"

namespace megalith {
namespace {

using namespace gpu;

// With blocks this large, few enough rows are in flight that the second pass finds them in L2.
constexpr int kMostThreads = 512;

/// Calls `body(column)` for this thread's share of the groups of a row that its block walks along.
template <class Body>
__device__ void share_row(int64_t columns, const Body& body) {
  const int64_t step = int64_t{kGroup} * blockDim.x;
  for (int64_t column = int64_t{kGroup} * threadIdx.x; column < columns; column += step)
    body(column);
}

/// A softmax's denominator is sum * exp(largest).
struct Denominator {
  float largest;
  float sum;
};

/// Reads the row once: a thread rescales its sum whenever it meets a larger logit.
template <class T>
__device__ Denominator denominator_of(const Matrix<T>& logits, int64_t token) {
  float largest = -FLT_MAX;
  float total = 0;
  share_row(logits.columns, [&](int64_t column) {
    const Group group = logits.load(token, column, -INFINITY);
    const float before = largest;
    for (const float logit : group.values) largest = fmaxf(largest, logit);
    total *= expf(before - largest);
    total += sum(map([&](float logit) { return expf(logit - largest); }, group));
  });
  const float overall = reduce_block(largest, Maximum{});
  return {overall, reduce_block(total * expf(largest - overall), Plus{})};
}

/// A block takes a token.
template <class T>
__global__ void __launch_bounds__(kMostThreads)
    cross_entropy(Matrix<T> padded, int64_t classes, const int64_t* labels, const float* weight,
                  float* losses) {
  const int64_t token = block_in_grid();
  const int64_t label = labels[token];
  if (label < 0) {
    if (thread_in_block() == 0) losses[token] = 0;
    if (weight == nullptr) return;
    return share_row(padded.columns, [&](int64_t column) { padded.store(token, column, {}); });
  }
  const Matrix<T> logits = padded.column_range(0, classes);
  // Read before the barriers of the reduction, after which another thread overwrites it.
  const auto target = static_cast<float>(logits.at(token, label));
  const Denominator denominator = denominator_of(logits, token);
  if (thread_in_block() == 0) losses[token] = denominator.largest - target + logf(denominator.sum);
  if (weight == nullptr) return;
  const float inverse = 1 / denominator.sum;
  const float scale = *weight;
  share_row(padded.columns, [&](int64_t column) {
    Group group = logits.load(token, column);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const float probability = expf(group[i] - denominator.largest) * inverse;
      const float gradient = column + i == label ? probability - 1 : probability;
      group[i] = column + i < classes ? gradient * scale : 0;
    }
    padded.store(token, column, group);
  });
}

}  // namespace

void CrossEntropy::run(CudaDevice& device) const {
  const int64_t groups = divide_up(logits.columns(), kGroup);
  const Grid grid = {logits.rows(),
                     static_cast<int>(std::min<int64_t>(round_up(groups, kWarp), kMostThreads))};
  with_type(logits.type(), [&]<class T>(T) {
    launch_grid(device, grid, cross_entropy<T>, matrix<T>(logits), classes, labels.data<int64_t>(),
                weight.data<float>(), losses.data<float>());
  });
}

}  // namespace megalith
