#include "kernels/cross_entropy.h"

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
  for (int64_t column = int64_t{kGroup} * threadIdx.x; column < columns; column += step) {
    body(column);
  }
}

/// In every kernel here a block takes a token.
Grid grid_for(const Tensor& logits) {
  const int64_t threads = round_up(divide_up(logits.columns(), kGroup), kWarp);
  return {logits.rows(), static_cast<int>(std::min<int64_t>(threads, kMostThreads))};
}

template <class T>
struct Labelled {
  Matrix<T> logits;  ///< Without the padding.
  const int64_t* labels;
  int64_t first_class;

  template <class Kernel>
  explicit Labelled(const Kernel& kernel)
      : logits(matrix<T>(kernel.logits).column_range(0, kernel.classes)),
        labels(kernel.labels.template data<int64_t>()),
        first_class(kernel.first_class) {}

  /// Reads the row once: a thread rescales its sum whenever it meets a larger logit. Every thread
  /// has done its reading when the first one returns.
  __device__ LogitSummary summarise(int64_t token) const {
    LogitSummary own;
    const int64_t label = labels[token] - first_class;
    if (label >= 0 && label < logits.columns) {
      own.label_logit = static_cast<float>(logits.at(token, label));
    }
    share_row(logits.columns, [&](int64_t column) {
      const Group group = logits.load(token, column, -INFINITY);
      const float before = own.largest;
      for (const float logit : group.values) own.largest = fmaxf(own.largest, logit);
      own.sum *= expf(before - own.largest);
      own.sum += sum(map([&](float logit) { return expf(logit - own.largest); }, group));
    });
    const float largest = reduce_block(own.largest, Maximum{});
    return {largest, reduce_block(own.sum * expf(own.largest - largest), Plus{}), own.label_logit};
  }
};

template <class T>
__global__ void __launch_bounds__(kMostThreads) summarise(Labelled<T> in, LogitSummary* summaries) {
  const int64_t token = block_in_grid();
  const LogitSummary summary = in.labels[token] < 0 ? LogitSummary{} : in.summarise(token);
  if (thread_in_block() == 0) summaries[token] = summary;
}

template <class T>
__device__ void write_gradient(const Labelled<T>& in, const Matrix<T>& padded, int64_t token,
                               const LogitSummary& whole, float weight) {
  const int64_t label = in.labels[token] - in.first_class;
  const float inverse = 1 / whole.sum;
  share_row(padded.columns, [&](int64_t column) {
    Group group = in.logits.load(token, column);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const float probability = expf(group[i] - whole.largest) * inverse;
      const float gradient = column + i == label ? probability - 1 : probability;
      group[i] = column + i < in.logits.columns ? gradient * weight : 0;
    }
    padded.store(token, column, group);
  });
}

template <class T>
__global__ void __launch_bounds__(kMostThreads)
    cross_entropy(Labelled<T> in, Matrix<T> padded, const LogitSummary* summaries, int64_t ranks,
                  const float* weight, float* losses) {
  const int64_t token = block_in_grid();
  if (in.labels[token] < 0) {
    if (thread_in_block() == 0) losses[token] = 0;
    if (weight == nullptr) return;
    return share_row(padded.columns, [&](int64_t column) { padded.store(token, column, {}); });
  }
  const LogitSummary whole =
      ranks > 0 ? LogitSummary::merge(summaries + token, ranks, padded.rows) : in.summarise(token);
  if (thread_in_block() == 0) losses[token] = whole.loss();
  if (weight != nullptr) write_gradient(in, padded, token, whole, *weight);
}

}  // namespace

void SummariseLogits::run(CudaDevice& device) const {
  with_type(logits.type(), [&]<class T>(T) {
    launch_grid(device, grid_for(logits), summarise<T>, Labelled<T>(*this),
                summary.data<LogitSummary>());
  });
}

void CrossEntropy::run(CudaDevice& device) const {
  with_type(logits.type(), [&]<class T>(T) {
    launch_grid(device, grid_for(logits), cross_entropy<T>, Labelled<T>(*this), matrix<T>(logits),
                summaries.data<LogitSummary>(), summaries.rows() / logits.rows(),
                weight.data<float>(), losses.data<float>());
  });
}

}  // namespace megalith
