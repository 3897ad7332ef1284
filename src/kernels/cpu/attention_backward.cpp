// The backward pass of attention. A task recomputes its scores, and is the only writer of its
// gradients. The bias gradient is summed over the segments afterwards, in their order.
#include "kernels/attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention_backward.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

using namespace attention_parts;

/// Each segment's part of the bias's gradient: [segments, heads, rows of the bias].
int64_t bias_part_floats(const AttentionBackward& call) {
  return call.operands.query_segments.count() * call.bias_gradient.tensor.size();
}

class BackwardTask {
 public:
  BackwardTask(const AttentionBackward& call, const HeadGroup& group)
      : call_(call),
        group_(group),
        scratch_(group.scratch()),
        size_(call.operands.head_size),
        bias_gradients_(group.unrolled_in(scratch_.bias_gradients)) {}

  void run(float* bias_parts) const {
    const int64_t floats = group_.key_box().shape.rows * scratch_.width;
    std::fill_n(scratch_.key_gradients, floats, 0.0F);
    std::fill_n(scratch_.value_gradients, floats, 0.0F);
    const Tensor& bias = call_.bias_gradient.tensor;
    group_.for_heads([&](int64_t head) HWY_ATTR {
      if (bias) bias_gradients_.clear();
      group_.for_queries(head, [&](const Queries& queries) HWY_ATTR { attend(queries); });
      if (!bias) return;
      // They were summed as gradients of q · k, which include the scale.
      bias_gradients_.fold(bias_parts + group_.segment() * bias.size() + head * bias.rows(),
                           bias.rows(), 1 / call_.operands.scale);
    });
    group_.scatter(scratch_.key_gradients, call_.k_gradient, group_.key_box());
    group_.scatter(scratch_.value_gradients, call_.v_gradient, group_.key_box());
  }

 private:
  void attend(const Queries& queries) const {
    pack_transposed(call_.out_gradient, queries.box, scratch_.out_gradients);
    group_.gather(call_.operands.q, queries.box, scratch_.rows);
    group_.gather(call_.out_gradient, queries.box, scratch_.gradient_rows);
    // An infinite log-sum-exp gives zero weight to the lanes past the last query.
    float lse[kPanel];
    std::fill_n(lse, kPanel, -kHidden);
    float means[kPanel] = {};
    for (int64_t i = 0; i < queries.count(); ++i) {
      lse[i] = *call_.operands.lse.data<float>(queries.box.row + i, queries.head);
      means[i] = mean_gradient(queries, i);
    }
    group_.for_keys(queries, [&](Keys keys) HWY_ATTR {
      group_.dot_keys(scratch_.values, queries, keys, scratch_.out_gradients,
                      scratch_.score_gradients);
      for (int64_t lane = 0; lane < queries.count(); lane += kLanes) {
        if (call_.operands.cap > 0) {
          weigh</*kIsCapped=*/true>(keys, lane, load(lse + lane), load(means + lane));
        } else {
          weigh</*kIsCapped=*/false>(keys, lane, load(lse + lane), load(means + lane));
        }
        if (call_.bias_gradient.tensor) add_to_bias(queries, keys, lane);
      }
      add_to_keys(scratch_.value_gradients, queries, keys, scratch_.scores, scratch_.gradient_rows);
      add_to_keys(scratch_.key_gradients, queries, keys, scratch_.score_gradients, scratch_.rows);
      group_.add_to_result(scratch_.keys, queries, keys, scratch_.score_gradients);
    });
    group_.scatter_result(call_.q_gradient, queries);
  }

  /// The dot product of a query's output and its gradient: the mean of its weights' gradients.
  float mean_gradient(const Queries& queries, int64_t query) const {
    const Row out(call_.operands.out, queries.box.row + query, queries.box.column, size_);
    const float* gradient = scratch_.gradient_rows + query * scratch_.width;
    Floats sum = splat(0);
    for (int64_t j = 0; j < size_; j += kLanes)
      sum = hn::MulAdd(out.load(j), load(gradient + j), sum);
    return sum_of(sum);
  }

  /// Turns the scores into weights, and the weights' gradients into those of q · k.
  template <bool kIsCapped>
  HWY_INLINE void weigh(Keys keys, int64_t lane, Floats lse, Floats mean) const {
    float* scores = scratch_.scores + lane;
    float* gradients = scratch_.score_gradients + lane;
    const float* factors = scratch_.factors;
    const Floats scale = splat(call_.operands.scale);
    const float cap = call_.operands.cap;
    for (int64_t i = 0; i < keys.count * kPanel; i += kPanel) {
      const Floats score = load(scores + i);
      const Floats weight = exponential(score - lse);
      const Floats slope = kIsCapped ? scale * soft_cap_derivative(score, cap) : scale;
      const Floats factor = factors != nullptr ? load(factors + lane + i) : splat(1);
      store(weight * factor, scores + i);
      store(weight * slope * hn::MulSub(load(gradients + i), factor, mean), gradients + i);
    }
  }

  /// Neighbouring keys add to vectors that overlap, and would wait for each other's stores.
  HWY_INLINE void add_to_bias(const Queries& queries, Keys keys, int64_t lane) const {
    float* sums = bias_gradients_.at(queries.own_key - keys.first + lane);
    const float* gradients = scratch_.score_gradients + lane;
    for (int64_t first = 0; first < kLanes; ++first) {
      for (int64_t key = first; key < keys.count; key += kLanes) {
        store(load(sums - key) + load(gradients + key * kPanel), sums - key);
      }
    }
  }

  /// sums[keys, head] += weights[keys, queries] · rows[queries, head]
  void add_to_keys(float* sums, const Queries& queries, Keys keys, const float* weights,
                   const float* rows) const {
    for (int64_t j = 0; j < size_; j += kPanel) {
      float* out = sums + keys.first * scratch_.width + j;
      multiply({keys.count, size_ - j}, {.depth = queries.count(),
                                         .a = weights,
                                         .a_row = kPanel,
                                         .a_step = 1,
                                         .b = rows + j,
                                         .b_stride = scratch_.width,
                                         .out = out,
                                         .out_stride = scratch_.width,
                                         .start = out,
                                         .start_stride = scratch_.width});
    }
  }

  const AttentionBackward& call_;
  const HeadGroup& group_;
  const Scratch& scratch_;
  int64_t size_;
  UnrolledBias bias_gradients_;
};

void sum_bias_parts(CpuDevice& device, const AttentionBackward& call, float* parts) {
  const Tensor& total = call.bias_gradient.tensor;
  const int64_t rows = total.rows();
  device.run_tasks(total.columns(), 0, [&](int64_t head, float*) HWY_ATTR {
    float* sums = parts + head * rows;
    for (int64_t segment = 1; segment < call.operands.query_segments.count(); ++segment) {
      for (int64_t row = 0; row < rows; ++row) sums[row] += sums[segment * total.size() + row];
    }
    for (int64_t row = 0; row < rows; ++row) {
      float& out = *total.data<float>(row, head);
      out = call.bias_gradient.adds() ? out + sums[row] : sums[row];
    }
  });
}

int64_t backward_workspace(const CpuDevice& device, const AttentionBackward& call) {
  return scratch_bytes(device, call.operands, AttentionPass::kBackward) +
         bias_part_floats(call) * size_of(DType::kF32);
}

void attention_backward(CpuDevice& device, const AttentionBackward& call) {
  // The parts lie behind the tasks' scratch memory.
  float* bias_parts =
      static_cast<float*>(device.workspace(backward_workspace(device, call))) +
      scratch_bytes(device, call.operands, AttentionPass::kBackward) / size_of(DType::kF32);
  for_head_groups(device, call.operands, AttentionPass::kBackward,
                  [&](const HeadGroup& group)
                      HWY_ATTR { BackwardTask(call, group).run(bias_parts); });
  if (call.bias_gradient.tensor) sum_bias_parts(device, call, bias_parts);
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(AttentionBackward, attention_backward)

HWY_EXPORT(backward_workspace);
int64_t workspace_bytes(const CpuDevice& device, const AttentionBackward& call) {
  return HWY_DYNAMIC_DISPATCH(backward_workspace)(device, call);
}
}  // namespace megalith
#endif
