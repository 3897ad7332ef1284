// With p the softmax, f dropout's factors, and d = out · out_gradient for each query:
//   the scores' gradient is  s' = p * (f * (out_gradient · vᵀ) - d),
//   q' = scale * s' · k,   k' = scale * s'ᵀ · q,   v' = (p * f)ᵀ · out_gradient,
// and a row of the bias gets the sum of the s' at its distances. With a soft cap, s' is also
// multiplied by its derivative.
#include "kernels/gpu/attention_tiles.h"
#include "kernels/gpu/reduce.h"

namespace megalith::gpu {
namespace {

template <class T>
struct BackwardView : AttentionView<T> {
  Matrix<T> out_gradient, q_gradient, k_gradient, v_gradient;
  Matrix<float> out_dots;    ///< d, laid out like the log-sum-exp.
  Matrix<float> bias_parts;  ///< Optional: [query tile slots * heads, rows of the bias].
};

enum Statistic { kLog2Lse, kOutDot, kStatistics };

template <class T, int kWidth>
struct Shared {
  TilePair<T, kWidth> scores;   ///< Queries and keys.
  TilePair<T, kWidth> weights;  ///< Gradients of the output, and values.
  StepExtras extras;
  float statistics[kStatistics][kTile];  ///< Of the queries; one for each thread.
  Step first;  ///< A block that owns keys keeps its first step here, to save registers.
};

/// Only a pass that computes the bias gradient needs this much.
template <class T, int kWidth>
struct SharedForBias {
  Shared<T, kWidth> common;
  float score_gradients[kTile][kTile + 1];
  Diagonals sums;
};

template <class T>
void write_out_dots(GpuDevice& device, const BackwardView<T>& view) {
  const Matrix<T> out = view.out;
  const Matrix<T> gradient = view.out_gradient;
  const Matrix<float> dots = view.out_dots;
  const int64_t head_size = view.head_size;
  for_each_thread(device, dots.rows * dots.columns, [=] __device__(int64_t task) {
    const int64_t token = task / dots.columns;
    const int64_t head = task % dots.columns;
    const Matrix<T> a = out.column_range(head * head_size, head_size);
    const Matrix<T> b = gradient.column_range(head * head_size, head_size);
    dots.at(token, head) = dot_of_rows(a, b, token);
  });
}

/// This thread's element of Shared::statistics. An infinite log-sum-exp gives zero weight to the
/// rows past the last query.
template <class T>
__device__ float load_statistic(const BackwardView<T>& view, const Step& step) {
  const bool is_lse = thread_in_block() / kTile == kLog2Lse;
  const int token = step.queries.first + thread_in_block() % kTile;
  if (token >= step.queries.end) return is_lse ? INFINITY : 0;
  return is_lse ? view.lse.at(token, step.head) : view.out_dots.at(token, step.head);
}

template <class T, int kWidth>
__device__ void keep_statistic(Shared<T, kWidth>& shared, float statistic) {
  const int kind = thread_in_block() / kTile;
  shared.statistics[kind][thread_in_block() % kTile] =
      kind == kLog2Lse ? statistic * kLog2OfE : statistic;
}

/// Starts to load what take_step() needs first. No thread may still be reading `shared.weights`.
template <bool kOwnsKeys, class T, int kWidth>
__device__ __forceinline__ void start_step(const BackwardView<T>& view, const Step& step,
                                           Shared<T, kWidth>& shared) {
  if (!step.exists()) return;
  shared.weights.start_load(view.template heads<kOwnsKeys>(view.out_gradient, view.v, step), step);
}

template <bool kOwnsKeys, class T, int kWidth>
__device__ __forceinline__ void start_walk(const BackwardView<T>& view, const Step& first,
                                           Shared<T, kWidth>& shared) {
  shared.scores.start_walk(view.template heads<kOwnsKeys>(view.q, view.k, first));
  shared.weights.start_walk(view.template heads<kOwnsKeys>(view.out_gradient, view.v, first));
  start_step<kOwnsKeys>(view, first, shared);
  if constexpr (!kOwnsKeys) keep_statistic(shared, load_statistic(view, first));
}

struct StepResult {
  SquareSums weights;          ///< p * f
  SquareSums score_gradients;  ///< s'
};

/// The rows of the results are the block's own tokens: keys if kOwnsKeys, and otherwise queries.
/// The `other` tiles are left holding the block's slice of the other tokens. A block that owns
/// queries has no further use for the values, so this starts its next step.
template <bool kOwnsKeys, class T, int kWidth>
__device__ __forceinline__ StepResult take_step(const BackwardView<T>& view, const Step& step,
                                                Shared<T, kWidth>& shared) {
  const auto heads = [&](const Matrix<T>& by_query, const Matrix<T>& by_key) {
    return view.template heads<kOwnsKeys>(by_query, by_key, step);
  };
  finish_loads();  // The tiles of `weights` have arrived, and those of `scores` are free.
  shared.scores.start_load(heads(view.q, view.k), step);
  view.write_extras(shared.extras, step);
  const float statistic = kOwnsKeys ? load_statistic(view, step) : 0;
  SquareSums gradients = shared.weights.dot_products(heads(view.out_gradient, view.v), step);
  if constexpr (kOwnsKeys) keep_statistic(shared, statistic);

  finish_loads();  // The tiles of `scores` are here.
  if constexpr (!kOwnsKeys) start_step<kOwnsKeys>(view, step.with_next_keys(), shared);
  SquareSums weights = shared.scores.dot_products(heads(view.q, view.k), step);
  view.template bias_and_mask<kOwnsKeys>(weights, step, shared.extras);
  const float log2_scale = view.scale * kLog2OfE;
  const auto finish = [&](FragmentIndex element, float factor) {
    const int query = kOwnsKeys ? element.column() : element.row();
    const float p = fast_exp2(weights[element] * log2_scale - shared.statistics[kLog2Lse][query]);
    weights[element] = p * factor;
    gradients[element] = p * (factor * gradients[element] - shared.statistics[kOutDot][query]);
  };
  const auto dropout_factor = [&](FragmentIndex element) {
    return view.dropout.template factor<kOwnsKeys>(shared.extras.kept, element);
  };
  // The shorter forms pay only beside tensor cores, and on Intel Max they would spill registers.
  if (view.cap || !MEGALITH_HAS_MMA) {
    for_each_element([&](FragmentIndex element) {
      const bool is_capped = MEGALITH_HAS_MMA || view.cap;
      const float derivative = is_capped ? view.cap.derivative(weights[element]) : 1;
      finish(element, view.dropout ? dropout_factor(element) : 1);
      gradients[element] *= derivative;
    });
  } else if (view.dropout) {
    for_each_element([&](FragmentIndex element) { finish(element, dropout_factor(element)); });
  } else {
    for_each_element([&](FragmentIndex element) { finish(element, 1); });
  }
  return {weights, gradients};
}

/// Sums a tile of s' along its diagonals, and adds those to the block's part of the bias's
/// gradient.
template <class T, int kWidth>
__device__ __forceinline__ void add_to_bias(const Matrix<float>& part, const Step& step,
                                            const SquareSums& score_gradients) {
  auto& shared = shared_memory<SharedForBias<T, kWidth>>();
  for_each_element([&](FragmentIndex element) {
    shared.score_gradients[element.row()][element.column()] = score_gradients[element];
  });
  __syncthreads();
  const int diagonal = thread_in_loop();
  const int lead = diagonal - diagonal_of(0, 0);
  float total = 0;
#pragma unroll 1
  for (int query = larger(0, -lead); query < kTile - larger(0, lead); ++query)
    total += shared.score_gradients[query][query + lead];
  shared.sums[diagonal] = total;
  __syncthreads();
  // Far diagonals share a row, which the first of them writes.
  const auto row_of = [&](int some) { return bias_row(part.columns, step, some); };
  const int64_t row = row_of(diagonal);
  if (diagonal > 0 && row_of(diagonal - 1) == row) return;
  for (int next = diagonal + 1; next < kTileThreads && row_of(next) == row; ++next) {
    total += shared.sums[next];
  }
  part.at(0, row) += total;
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kTileThreads, 2)
    write_query_gradient(BackwardView<T> view, BlockPlan plan) {
  auto& shared = shared_memory<Shared<T, kWidth>>();
  const BlockTask task = plan.task<kWidth>(/*late_first=*/true);
  if (task.tokens.count() <= 0) return;
  TileSums<kWidth> gradient;
  Step step = view.first_step_of_queries(task);
  start_walk</*kOwnsKeys=*/false>(view, step, shared);
  for (; step.exists(); step = step.with_next_keys()) {
    const SquareSums score_gradients =
        take_step</*kOwnsKeys=*/false>(view, step, shared).score_gradients;
    if (view.bias_parts && task.slice == 0) {
      const int64_t part = int64_t{task.slot} * plan.heads + task.head;
      add_to_bias<T, kWidth>(view.bias_parts.row_range(part, 1), step, score_gradients);
    }
    accumulate_gemm(gradient, score_gradients, shared.scores.other);
  }
  gradient.store(from_slice(view.part(view.q_gradient, task.tokens, task.head), task.slice),
                 view.scale);
}

/// The block of a key/value head walks over all the query heads that use it.
__device__ Step with_next_queries(Step step, const Step& first, int heads_per_key) {
  step.queries = step.queries.after_tile();
  if (!step.exists() && ++step.head < first.head + heads_per_key) step.queries = first.queries;
  return step;
}

template <class T, int kWidth, bool kOfKeys, bool kOfValues>
__global__ void __launch_bounds__(kTileThreads, 2)
    write_key_and_value_gradients(BackwardView<T> view, BlockPlan plan) {
  auto& shared = shared_memory<Shared<T, kWidth>>();
  const BlockTask task = plan.task<kWidth>(/*late_first=*/false);
  const Tokens keys = task.tokens;
  if (keys.count() <= 0) return;
  const Segment segment = view.segment(task.segment);
  TileSums<kWidth> key_gradient;
  TileSums<kWidth> value_gradient;
  Step step = {segment,   view.queries_seeing(segment, keys),
               keys,      task.head * view.heads_per_key,
               task.head, task.slice};
  if (thread_in_block() == 0) shared.first = step;
  start_walk</*kOwnsKeys=*/true>(view, step, shared);
  while (step.exists()) {
    const StepResult result = take_step</*kOwnsKeys=*/true>(view, step, shared);
    if constexpr (kOfValues) accumulate_gemm(value_gradient, result.weights, shared.weights.other);
    __syncthreads();  // The output's gradients are used up.
    step = with_next_queries(step, shared.first, view.heads_per_key);
    start_step</*kOwnsKeys=*/true>(view, step, shared);
    if constexpr (kOfKeys)
      accumulate_gemm(key_gradient, result.score_gradients, shared.scores.other);
  }
  const auto own_part = [&first = shared.first, &view](const Matrix<T>& all) {
    return from_slice(view.part(all, first.keys, first.key_head), first.slice);
  };
  if constexpr (kOfKeys) key_gradient.store(own_part(view.k_gradient), view.scale);
  if constexpr (kOfValues) value_gradient.store(own_part(view.v_gradient));
}

template <class T, int kWidth, bool kOfKeys, bool kOfValues>
void walk_keys(GpuDevice& device, const BackwardView<T>& view, const BlockPlan& plan) {
  launch_grid<write_key_and_value_gradients<T, kWidth, kOfKeys, kOfValues>, RegisterUse::kTiles>(
      device, plan.grid<Shared<T, kWidth>>(), view, plan);
}

void clear(GpuDevice& device, const Matrix<float>& parts) {
  for_each_thread(device, parts.rows * parts.columns,
                  [=] __device__(int64_t i) { parts.data[i] = 0; });
}

void sum_bias_parts(GpuDevice& device, const Matrix<float>& parts, const Destination& gradient) {
  const auto out = matrix<float>(gradient.tensor);
  const bool adds = gradient.adds();
  for_each_thread(device, gradient.tensor.size(), [=] __device__(int64_t i) {
    const int64_t row = i % out.rows;
    const int64_t head = i / out.rows;
    float total = 0;
    for (int64_t part = head; part < parts.rows; part += out.columns) total += parts.at(part, row);
    out.at(row, head) = adds ? out.at(row, head) + total : total;
  });
}

template <class T, int kWidth>
void attend_backward(GpuDevice& device, const AttentionBackward& kernel) {
  const AttentionOperands& operands = kernel.operands;
  const BlockPlan by_query(operands.query_segments, operands.q.shape(), operands.head_size, kWidth);
  const BlockPlan by_key(operands.key_segments, operands.k.shape(), operands.head_size, kWidth);
  const Tensor& bias = kernel.bias_gradient.tensor;
  auto* workspace =
      static_cast<float*>(device.workspace(operands.lse.bytes() + by_query.slots * bias.bytes()));
  const Matrix<float> out_dots = {workspace, operands.q.rows(), operands.heads(), operands.heads()};
  const Matrix<float> bias_parts = {bias ? workspace + operands.lse.size() : nullptr,
                                    int64_t{by_query.slots} * by_query.heads, bias.rows(),
                                    bias.rows()};
  const BackwardView<T> view = {AttentionView<T>(operands),
                                matrix<T>(kernel.out_gradient),
                                matrix<T>(kernel.q_gradient),
                                matrix<T>(kernel.k_gradient),
                                matrix<T>(kernel.v_gradient),
                                out_dots,
                                bias_parts};
  if (bias) clear(device, bias_parts);
  write_out_dots(device, view);
  launch_grid<write_query_gradient<T, kWidth>, RegisterUse::kTiles>(
      device, bias ? by_query.grid<SharedForBias<T, kWidth>>() : by_query.grid<Shared<T, kWidth>>(),
      view, by_query);
  if constexpr (MEGALITH_HAS_MMA || kWidth < kWideTile) {
    walk_keys<T, kWidth, /*kOfKeys=*/true, /*kOfValues=*/true>(device, view, by_key);
  } else {
    // Two wide results leave too few registers for the operands of plain GEMMs.
    walk_keys<T, kWidth, /*kOfKeys=*/true, /*kOfValues=*/false>(device, view, by_key);
    walk_keys<T, kWidth, /*kOfKeys=*/false, /*kOfValues=*/true>(device, view, by_key);
  }
  if (bias) sum_bias_parts(device, bias_parts, kernel.bias_gradient);
}

}  // namespace

void attend_backward_in_tiles(GpuDevice& device, const AttentionBackward& kernel) {
  with_tiles(kernel.operands,
             [&]<class T, int kWidth>() { attend_backward<T, kWidth>(device, kernel); });
}

}  // namespace megalith::gpu
