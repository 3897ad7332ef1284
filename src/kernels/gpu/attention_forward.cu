#include "kernels/gpu/attention_tiles.h"
#include "kernels/gpu/reduce.h"

namespace megalith::gpu {
namespace {

template <class T, int kWidth>
struct ForwardShared {
  TilePair<T, kWidth> queries_and_keys;
  Tile<T, kWidth> values;
  StepExtras extras;
};

/// The online softmax of a thread's two queries.
class RunningSoftmax {
 public:
  __device__ explicit RunningSoftmax(float scale) : scale_(scale) {}

  /// Turns dot products into weights relative to the running maximum, and rescales `out` to match.
  /// Every query sees a key in its first tile, so its maximum is finite from then on.
  template <int kWidth>
  __device__ __forceinline__ void absorb(SquareSums& scores, TileSums<kWidth>& out) {
    const float log2_scale = scale_ * kLog2OfE;
    float largest[2] = {largest_[0], largest_[1]};
    for_each_element([&](FragmentIndex element) {
      largest[element.side()] = fmaxf(largest[element.side()], scores[element]);
    });
    float shrink[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float before = largest_[side];
      largest_[side] = reduce_lanes<kQuad>(largest[side], Maximum{});
      shrink[side] = fast_exp2((before - largest_[side]) * log2_scale);
      sums_[side] *= shrink[side];
    }
    for_each_element([&](FragmentIndex element) {
      scores[element] = fast_exp2((scores[element] - largest_[element.side()]) * log2_scale);
      sums_[element.side()] += scores[element];
    });
    for_each_element<kWidth>(
        [&](FragmentIndex element) { out[element] *= shrink[element.side()]; });
  }

  /// Divides `out` by the denominators, and writes their logarithms to a column if it has rows.
  template <int kWidth>
  __device__ __forceinline__ void finish(TileSums<kWidth>& out, const Matrix<float>& lse) {
    float inverse[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float total = reduce_lanes<kQuad>(sums_[side], Plus{});
      inverse[side] = 1 / total;
      if (lane() % kQuad == 0 && FragmentIndex::row_of(side) < lse.rows) {
        lse.at(FragmentIndex::row_of(side), 0) = largest_[side] * scale_ + logf(total);
      }
    }
    for_each_element<kWidth>(
        [&](FragmentIndex element) { out[element] *= inverse[element.side()]; });
  }

  /// Raises the elements of a column to the queries' largest scores.
  __device__ __forceinline__ void raise(const Matrix<float>& so_far) const {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int row = FragmentIndex::row_of(side);
      if (lane() % kQuad == 0 && row < so_far.rows)
        so_far.at(row, 0) = fmaxf(so_far.at(row, 0), largest_[side] * scale_);
    }
  }

 private:
  float scale_;
  float largest_[2] = {-INFINITY, -INFINITY};
  float sums_[2] = {};  // Of this thread's columns alone.
};

/// Three blocks share a multiprocessor, except in fp32, which needs more registers than that
/// leaves.
template <class T, int kWidth>
__global__ void __launch_bounds__(kTileThreads, sizeof(T) == 2 ? 3 : 2)
    attend(AttentionView<T> view, BlockPlan plan) {
  auto& shared = shared_memory<ForwardShared<T, kWidth>>();
  const BlockTask task = plan.task<kWidth>(/*late_first=*/true);
  const Tokens queries = task.tokens;
  if (queries.count() <= 0) return;
  const auto heads = [&](const Step& step) {
    return view.template heads</*kOwnsKeys=*/false>(view.q, view.k, step);
  };

  RunningSoftmax softmax(view.scale);
  TileSums<kWidth> out;
  Step step = view.first_step_of_queries(task);
  shared.queries_and_keys.start_walk(heads(step));
  shared.queries_and_keys.start_load(heads(step), step);
  for (; step.exists(); step = step.with_next_keys()) {
    finish_loads();  // The keys are here, and the last values are used up.
    shared.values.start_load(from_slice(view.part(view.v, step.keys, step.key_head), step.slice));
    view.write_extras(shared.extras, step);
    SquareSums scores = shared.queries_and_keys.dot_products(heads(step), step);

    finish_loads();  // The values are here, and the keys are used up.
    if (const Step next = step.with_next_keys(); next.exists())
      shared.queries_and_keys.start_load(heads(next), next);
    view.template bias_and_mask</*kOwnsKeys=*/false>(scores, step, shared.extras);
    softmax.absorb(scores, out);
    if (view.dropout) {
      for_each_element([&](FragmentIndex element) {
        scores[element] *=
            view.dropout.template factor</*kOwnsKeys=*/false>(shared.extras.kept, element);
      });
    }
    accumulate_gemm(out, scores, shared.values);
  }
  const int logged = task.slice == 0 ? queries.count() : 0;
  const auto own_column = [&](const Matrix<float>& all) {
    return all.row_range(queries.first, logged).column_range(task.head, 1);
  };
  softmax.finish(out, own_column(view.lse));
  if (view.largest_scores) softmax.raise(own_column(view.largest_scores));
  out.store(from_slice(view.part(view.out, queries, task.head), task.slice));
}

}  // namespace

void attend_in_tiles(GpuDevice& device, const AttentionOperands& operands) {
  with_tiles(operands, [&]<class T, int kWidth>() {
    const BlockPlan plan(operands.query_segments, operands.q.shape(), operands.head_size, kWidth);
    launch_grid<attend<T, kWidth>, RegisterUse::kTiles>(
        device, plan.grid<ForwardShared<T, kWidth>>(), AttentionView<T>(operands), plan);
  });
}

}  // namespace megalith::gpu
