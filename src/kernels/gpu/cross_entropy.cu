#include "kernels/cross_entropy.h"

#include "kernels/gpu/grid.h"
#include "kernels/gpu/reduce.h"
#include "kernels/soft_cap.h"

namespace megalith {
namespace {

using namespace gpu;

// In every kernel here a block takes a token. Between the two passes it keeps as much of the row as
// it can in shared memory: all of GPT-2's in a 16-bit type. A longer row gets a block so large that
// a multiprocessor has only one, so that the rest of it is still in L2.
constexpr int kMaxKeptBytes = kMaxSharedBytes - 512;

Grid grid_for(const Tensor& logits) {
  const bool is_long = logits.columns() * size_of(logits.type()) > kMaxKeptBytes;
  const int64_t threads = round_up(divide_up(logits.columns(), kGroup), kWarp);
  return {logits.rows(), static_cast<int>(std::min<int64_t>(
                             threads, is_long ? kMaxBlockThreads : kMaxBlockThreads / 2))};
}

/// Calls `use(column, fetch(column))` for this thread's share of the groups of a row that its block
/// walks along, with 64 bytes of loads under way at once.
template <class Fetch, class Use>
__device__ void share_row(int64_t columns, const Fetch& fetch, const Use& use) {
  using Fetched = decltype(fetch(0));
  constexpr int kAtOnce = 64 / sizeof(Fetched);
  const int64_t step = int64_t{kGroup} * blockDim.x;
  for (int64_t first = int64_t{kGroup} * threadIdx.x; first < columns; first += kAtOnce * step) {
    Fetched fetched[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * step < columns) fetched[i] = fetch(first + i * step);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * step < columns) use(first + i * step, fetched[i]);
    }
  }
}

template <class T>
struct Labelled {
  Matrix<T> logits;  ///< Without the padding.
  const int64_t* labels;
  int64_t first_class;
  int64_t kept_columns = 0;  ///< How many leading columns stay in shared memory.

  template <class Kernel>
  explicit Labelled(const Kernel& kernel)
      : logits(matrix<T>(kernel.logits).column_range(0, kernel.classes)),
        labels(kernel.labels.template data<int64_t>()),
        first_class(kernel.first_class) {}

  /// A thread reads only the groups that it has written.
  __device__ static Packed<T>& kept(int64_t column) {
    return (&shared_memory<Packed<T>>())[static_cast<unsigned>(column) / kGroup];
  }

  /// Reads the row once: a thread rescales its sum whenever it meets a larger logit. Every thread
  /// has done its reading when the first one returns.
  __device__ LogitSummary summarise(int64_t token) const {
    LogitSummary own;
    const int64_t label = labels[token] - first_class;
    if (label >= 0 && label < logits.columns) {
      own.label_logit = static_cast<float>(logits.at(token, label));
    }
    const auto fetch = [&](int64_t column) { return logits.fetch(token, column, -INFINITY); };
    share_row(logits.columns, fetch, [&](int64_t column, const Packed<T>& fetched) {
      if (column < kept_columns) kept(column) = fetched;
      const Group group = fetched.unpack();
      const float before = own.largest;
      for (const float logit : group.values) own.largest = fmaxf(own.largest, logit);
      own.sum *= fast_exp(before - own.largest);
      own.sum += sum(map([&](float logit) { return fast_exp(logit - own.largest); }, group));
    });
    const float largest = reduce_block(own.largest, Maximum{});
    return {largest, reduce_block(own.sum * expf(own.largest - largest), Plus{}), own.label_logit};
  }
};

template <class T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    summarise(Labelled<T> in, LogitSummary* summaries) {
  const int64_t token = block_in_grid();
  const LogitSummary summary = in.labels[token] < 0 ? LogitSummary{} : in.summarise(token);
  if (thread_in_block() == 0) summaries[token] = summary;
}

struct TokenLosses {
  const float* weights;  ///< Optional.
  float* losses;
  float* log_probabilities;  ///< Optional.
  float* z_losses;           ///< Optional.

  __device__ float weight(int64_t token) const { return weights != nullptr ? weights[token] : 1; }

  __device__ void write(int64_t token, float loss, float z_loss) const {
    losses[token] = weight(token) * loss;
    if (log_probabilities != nullptr) log_probabilities[token] = 0 - loss;
    if (z_losses != nullptr) z_losses[token] = weight(token) * z_loss;
  }
};

/// As in CrossEntropy; the pointers are optional.
struct GradientFactors {
  const float* weight;
  const float* z_weight;
  CapFunction cap;
};

template <class T>
__device__ void write_gradient(const Labelled<T>& in, const Matrix<T>& padded, int64_t token,
                               const LogitSummary& whole, const GradientFactors& factors,
                               float token_weight) {
  const int64_t label = in.labels[token] - in.first_class;
  const int64_t classes = in.logits.columns;
  const float weight = *factors.weight * token_weight;
  const float z_factor =
      factors.z_weight != nullptr ? 2 * *factors.z_weight * token_weight * whole.log_sum_exp() : 0;
  const float factor = (weight + z_factor) / whole.sum;
  const CapFunction cap = factors.cap;
  const auto fetch = [&](int64_t column) -> Packed<T> {
    return column < in.kept_columns ? in.kept(column) : padded.fetch(token, column);
  };
  share_row(padded.columns, fetch, [&](int64_t column, const Packed<T>& fetched) {
    Group group = map([&](float logit) { return fast_exp(logit - whole.largest) * factor; },
                      fetched.unpack());
    if (column == (label & -kGroup) || column + kGroup > classes) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (column + i == label) group[i] -= weight;
        if (column + i >= classes) group[i] = 0;
      }
    }
    if (cap)
      group = group * map([&](float logit) { return cap.derivative(logit); }, fetched.unpack());
    padded.store(token, column, group);
  });
}

template <class T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    cross_entropy(Labelled<T> in, Matrix<T> padded, const LogitSummary* summaries, int64_t ranks,
                  GradientFactors factors, TokenLosses out) {
  const int64_t token = block_in_grid();
  if (in.labels[token] < 0) {
    if (thread_in_block() == 0) out.write(token, 0, 0);
    if (factors.weight == nullptr) return;
    return share_row(
        padded.columns, [](int64_t) { return Packed<T>{}; },
        [&](int64_t column, const Packed<T>& zeros) { padded.put(token, column, zeros); });
  }
  const LogitSummary whole =
      ranks > 0 ? LogitSummary::merge(summaries + token, ranks, padded.rows) : in.summarise(token);
  if (thread_in_block() == 0) out.write(token, whole.loss(), whole.z_loss());
  if (factors.weight != nullptr)
    write_gradient(in, padded, token, whole, factors, out.weight(token));
}

}  // namespace

void SummariseLogits::run(GpuDevice& device) const {
  with_type(logits.type(), [&]<class T>(T) {
    launch_grid<summarise<T>>(device, grid_for(logits), Labelled<T>(*this),
                              summary.data<LogitSummary>());
  });
}

void CrossEntropy::run(GpuDevice& device) const {
  with_type(logits.type(), [&]<class T>(T) {
    Labelled<T> in(*this);
    Grid grid = grid_for(logits);
    if (weight && !summaries) {
      in.kept_columns = std::min<int64_t>(round_up(classes, kGroup), kMaxKeptBytes / sizeof(T));
      grid.shared_bytes = static_cast<int>(in.kept_columns * sizeof(T));
    }
    launch_grid<cross_entropy<T>>(
        device, grid, in, matrix<T>(logits), summaries.data<LogitSummary>(),
        summaries.rows() / logits.rows(),
        GradientFactors{weight.data<float>(), z_weight.data<float>(), CapFunction(cap)},
        TokenLosses{token_weights.data<float>(), losses.data<float>(),
                    log_probabilities.data<float>(), z_losses.data<float>()});
  });
}

}  // namespace megalith
