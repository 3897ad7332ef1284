// With p the softmax, f dropout's factors, and d = out · out_gradient for each query:
//   the scores' gradient is  s' = p * (f * (out_gradient · vᵀ) - d),
//   q' = scale * s' · k,   k' = scale * s'ᵀ · q,   v' = (p * f)ᵀ · out_gradient,
// and a row of the bias gets the sum of the s' at its distances.
#include "kernels/cuda/attention_tiles.h"
#include "kernels/cuda/reduce.h"
#include "kernels/cuda/tiled_attention.h"

namespace megalith::gpu {
namespace {

template <class T>
struct BackwardView : AttentionView<T> {
  Matrix<T> out_gradient, q_gradient, k_gradient, v_gradient;
  Matrix<float> out_dots;    ///< d, laid out like the log sums.
  Matrix<float> bias_parts;  ///< Optional: [places of query tiles * heads, rows of the bias].
};

template <class T>
struct Shared {
  TilePair<T> scores;   ///< Queries and keys.
  TilePair<T> weights;  ///< Gradients of the output, and values.
  KeptBits kept;
  float binary_log_sums[kTile];
  float out_dots[kTile];
  Diagonals biases;
};

/// Only a pass that finds the bias's gradient asks for this much.
template <class T>
struct SharedForBias {
  Shared<T> common;
  float score_gradients[kTile][kTile + 1];
  Diagonals sums;
};

template <class T>
void write_out_dots(CudaDevice& device, const BackwardView<T>& view) {
  const Matrix<T> out = view.out;
  const Matrix<T> gradient = view.out_gradient;
  const Matrix<float> dots = view.out_dots;
  const int64_t head_size = view.head_size;
  for_each_thread(device, dots.rows * dots.columns, [=] __device__(int64_t task) {
    const int64_t token = task / dots.columns;
    const int64_t head = task % dots.columns;
    const Matrix<T> a = out.column_range(head * head_size, head_size);
    const Matrix<T> b = gradient.column_range(head * head_size, head_size);
    float total = 0;
    for (int64_t at = 0; at < head_size; at += kGroup) {
      total += sum(a.load(token, at) * b.load(token, at));
    }
    dots.at(token, head) = total;
  });
}

struct Step : Meeting {
  int64_t slice;
  bool is_first;
};

/// An infinite log sum gives no weight to the rows past the last query.
template <class T>
__device__ void load_statistics(const BackwardView<T>& view, const Step& step, Shared<T>& shared) {
  const int query = thread_in_block();
  if (query >= kTile) return;
  const int64_t token = step.queries.first + query;
  const bool exists = token < step.queries.end;
  shared.binary_log_sums[query] = exists ? view.log_sums.at(token, step.head) * kLog2OfE : INFINITY;
  shared.out_dots[query] = exists ? view.out_dots.at(token, step.head) : 0;
}

struct StepResult {
  TileSums weights;          ///< p * f
  TileSums score_gradients;  ///< s'
};

/// The rows of the results are the block's own tokens: keys if kOwnsKeys, and otherwise queries.
/// The `other` tiles are left holding the block's slice of the other tokens.
template <bool kOwnsKeys, class T>
__device__ __forceinline__ StepResult take_step(const BackwardView<T>& view, const Step& step,
                                                Shared<T>& shared) {
  __syncthreads();
  load_statistics(view, step, shared);
  view.dropout.draw(shared.kept, step);
  view.load_biases(shared.biases, step);
  const auto dot = [&](TilePair<T>& tiles, const Matrix<T>& by_query, const Matrix<T>& by_key) {
    const Matrix<T> queries = view.part(by_query, step.queries, step.head);
    const Matrix<T> keys = view.part(by_key, step.keys, step.head / view.heads_per_key);
    return tiles.dot_products(kOwnsKeys ? keys : queries, kOwnsKeys ? queries : keys, step.slice,
                              step.is_first);
  };
  TileSums scores = dot(shared.scores, view.q, view.k);
  const TileSums weight_gradients = dot(shared.weights, view.out_gradient, view.v);
  if (view.bias) {
    for_each_place([&](TileSums::Place place) {
      scores[place] += shared.biases[kOwnsKeys ? diagonal_of(place.column(), place.row())
                                               : diagonal_of(place.row(), place.column())];
    });
  }
  const Band band = view.band(step);
  const float rate = view.scale * kLog2OfE;
  StepResult result;
  for_each_place([&](TileSums::Place place) {
    const int query = kOwnsKeys ? place.column() : place.row();
    const int key = kOwnsKeys ? place.row() : place.column();
    const float p =
        band.holds(query, key) ? exp2f(scores[place] * rate - shared.binary_log_sums[query]) : 0;
    const float factor = view.dropout.factor(shared.kept, query, key);
    result.weights[place] = p * factor;
    result.score_gradients[place] = p * (factor * weight_gradients[place] - shared.out_dots[query]);
  });
  return result;
}

/// Sums a tile of s' along its diagonals, and adds those to the block's part of the bias's
/// gradient.
template <class T>
__device__ __forceinline__ void add_to_bias(const Matrix<float>& part, const Step& step,
                                            const TileSums& score_gradients) {
  auto& shared = shared_memory<SharedForBias<T>>();
  for_each_place([&](TileSums::Place place) {
    shared.score_gradients[place.row()][place.column()] = score_gradients[place];
  });
  __syncthreads();
  const int diagonal = thread_in_block();
  float total = 0;
  for (int query = 0; query < kTile; ++query) {
    const int key = query + diagonal - diagonal_of(0, 0);
    if (key >= 0 && key < kTile) total += shared.score_gradients[query][key];
  }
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

template <class T>
__global__ void __launch_bounds__(kTileThreads)
    write_query_gradient(BackwardView<T> view, BlockPlan plan) {
  auto& shared = shared_memory<Shared<T>>();
  const BlockTask task = plan.task(/*late_first=*/true);
  const Tokens queries = task.tokens;
  if (queries.count() <= 0) return;
  const Segment segment = view.segment(task.segment);
  Step step = {{segment, queries, view.keys_seen(segment, queries), task.head}, task.slice, true};
  TileSums gradient;
  for (; step.keys.count() > 0; step.keys.first += kTile) {
    const TileSums score_gradients = take_step<false>(view, step, shared).score_gradients;
    add_product(gradient, score_gradients, shared.scores.other);
    if (view.bias_parts && task.slice == 0) {
      add_to_bias<T>(view.bias_parts.row_range(task.place * plan.heads + task.head, 1), step,
                     score_gradients);
    }
    step.is_first = false;
  }
  gradient.store(from_slice(view.part(view.q_gradient, queries, task.head), task.slice),
                 view.scale);
}

/// The block of a key/value head walks over all the query heads that use it.
template <class T>
__global__ void __launch_bounds__(kTileThreads)
    write_key_and_value_gradients(BackwardView<T> view, BlockPlan plan) {
  auto& shared = shared_memory<Shared<T>>();
  const BlockTask task = plan.task(/*late_first=*/false);
  const Tokens keys = task.tokens;
  if (keys.count() <= 0) return;
  const Segment segment = view.segment(task.segment);
  const Tokens seeing = view.queries_seeing(segment, keys);
  Step step = {{segment, seeing, keys, task.head * view.heads_per_key}, task.slice, true};
  TileSums key_gradient;
  TileSums value_gradient;
  for (; step.head < (task.head + 1) * view.heads_per_key; ++step.head) {
    for (step.queries = seeing; step.queries.count() > 0; step.queries.first += kTile) {
      const StepResult result = take_step<true>(view, step, shared);
      add_product(value_gradient, result.weights, shared.weights.other);
      add_product(key_gradient, result.score_gradients, shared.scores.other);
      step.is_first = false;
    }
  }
  key_gradient.store(from_slice(view.part(view.k_gradient, keys, task.head), task.slice),
                     view.scale);
  value_gradient.store(from_slice(view.part(view.v_gradient, keys, task.head), task.slice));
}

void clear(CudaDevice& device, const Matrix<float>& parts) {
  for_each_thread(device, parts.rows * parts.columns,
                  [=] __device__(int64_t i) { parts.data[i] = 0; });
}

void sum_bias_parts(CudaDevice& device, const Matrix<float>& parts, const Destination& gradient) {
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

}  // namespace

void attend_backward_in_tiles(CudaDevice& device, const AttentionBackward& kernel) {
  const AttentionOperands& operands = kernel.operands;
  const BlockPlan by_query(operands.query_segments, operands.q.shape(), operands.head_size);
  const BlockPlan by_key(operands.key_segments, operands.k.shape(), operands.head_size);
  const Tensor& bias = kernel.bias_gradient.tensor;
  auto* workspace = static_cast<float*>(
      device.workspace(operands.log_sums.bytes() + by_query.places * bias.bytes()));
  const Matrix<float> out_dots = {workspace, operands.q.rows(), operands.heads(), operands.heads()};
  const Matrix<float> bias_parts = {bias ? workspace + operands.log_sums.size() : nullptr,
                                    by_query.places * by_query.heads, bias.rows(), bias.rows()};
  if (bias) clear(device, bias_parts);
  with_type(operands.q.type(), [&]<class T>(T) {
    const BackwardView<T> view = {AttentionView<T>(operands),
                                  matrix<T>(kernel.out_gradient),
                                  matrix<T>(kernel.q_gradient),
                                  matrix<T>(kernel.k_gradient),
                                  matrix<T>(kernel.v_gradient),
                                  out_dots,
                                  bias_parts};
    write_out_dots(device, view);
    launch_grid(device, bias ? by_query.grid<SharedForBias<T>>() : by_query.grid<Shared<T>>(),
                write_query_gradient<T>, view, by_query);
    launch_grid(device, by_key.grid<Shared<T>>(), write_key_and_value_gradients<T>, view, by_key);
  });
  if (bias) sum_bias_parts(device, bias_parts, kernel.bias_gradient);
}

}  // namespace megalith::gpu
