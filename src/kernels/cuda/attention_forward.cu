#include "kernels/cuda/attention_tiles.h"
#include "kernels/cuda/reduce.h"
#include "kernels/cuda/tiled_attention.h"

namespace megalith::gpu {
namespace {

template <class T>
struct Shared {
  TilePair<T> queries_and_keys;
  Tile<T> values;
  KeptBits kept;
  Diagonals biases;
};

/// The softmax of a thread's two queries over the keys that they have met so far.
class RunningSoftmax {
 public:
  __device__ explicit RunningSoftmax(float scale) : scale_(scale) {}

  /// Turns dot products into weights relative to the largest so far, and rescales `out` to match.
  /// Every query sees a key of its first tile, so its largest is finite from then on.
  __device__ __forceinline__ void absorb(TileSums& scores, TileSums& out) {
    const float rate = scale_ * kLog2OfE;
    float largest[2] = {largest_[0], largest_[1]};
    for_each_place([&](TileSums::Place place) {
      largest[place.half()] = fmaxf(largest[place.half()], scores[place]);
    });
    float shrink[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float before = largest_[half];
      largest_[half] = reduce_lanes<kQuad>(largest[half], Maximum{});
      shrink[half] = exp2f((before - largest_[half]) * rate);
      sums_[half] *= shrink[half];
    }
    for_each_place([&](TileSums::Place place) {
      scores[place] = exp2f((scores[place] - largest_[place.half()]) * rate);
      sums_[place.half()] += scores[place];
      out[place] *= shrink[place.half()];
    });
  }

  /// Divides `out` by the denominators, and writes their logarithms to a column if it has rows.
  __device__ __forceinline__ void finish(TileSums& out, const Matrix<float>& log_sums) {
    float inverse[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = reduce_lanes<kQuad>(sums_[half], Plus{});
      inverse[half] = 1 / total;
      if (lane() % kQuad == 0 && TileSums::row(half) < log_sums.rows) {
        log_sums.at(TileSums::row(half), 0) = largest_[half] * scale_ + logf(total);
      }
    }
    for_each_place([&](TileSums::Place place) { out[place] *= inverse[place.half()]; });
  }

 private:
  float scale_;
  float largest_[2] = {-INFINITY, -INFINITY};
  float sums_[2] = {};  // Of this thread's columns alone.
};

template <class T>
__global__ void __launch_bounds__(kTileThreads) attend(AttentionView<T> view, BlockPlan plan) {
  auto& shared = shared_memory<Shared<T>>();
  const BlockTask task = plan.task(/*late_first=*/true);
  const Tokens queries = task.tokens;
  if (queries.count() <= 0) return;
  const int64_t key_head = task.head / view.heads_per_key;
  const Segment segment = view.segment(task.segment);
  const Tokens seen = view.keys_seen(segment, queries);

  RunningSoftmax softmax(view.scale);
  TileSums out;
  for (Tokens keys = seen; keys.count() > 0; keys.first += kTile) {
    const Meeting tiles = {segment, queries, keys, task.head};
    __syncthreads();
    shared.values.start_load(from_slice(view.part(view.v, keys, key_head), task.slice));
    view.dropout.draw(shared.kept, tiles);
    view.load_biases(shared.biases, tiles);
    TileSums scores = shared.queries_and_keys.dot_products(view.part(view.q, queries, task.head),
                                                           view.part(view.k, keys, key_head),
                                                           task.slice, keys.first == seen.first);
    if (view.bias) {
      for_each_place([&](TileSums::Place place) {
        scores[place] += shared.biases[diagonal_of(place.row(), place.column())];
      });
    }
    const Band band = view.band(tiles);
    for_each_place([&](TileSums::Place place) {
      if (!band.holds(place.row(), place.column())) scores[place] = -INFINITY;
    });
    softmax.absorb(scores, out);
    for_each_place([&](TileSums::Place place) {
      scores[place] *= view.dropout.factor(shared.kept, place.row(), place.column());
    });
    add_product(out, scores, shared.values);
  }
  const int64_t logged = task.slice == 0 ? queries.count() : 0;
  softmax.finish(out, view.log_sums.row_range(queries.first, logged).column_range(task.head, 1));
  out.store(from_slice(view.part(view.out, queries, task.head), task.slice));
}

}  // namespace

void attend_in_tiles(CudaDevice& device, const AttentionOperands& operands) {
  const BlockPlan plan(operands.query_segments, operands.q.shape(), operands.head_size);
  with_type(operands.q.type(), [&]<class T>(T) {
    launch_grid(device, plan.grid<Shared<T>>(), attend<T>, AttentionView<T>(operands), plan);
  });
}

}  // namespace megalith::gpu
