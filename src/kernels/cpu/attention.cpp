// A task takes one key/value head of one segment, and goes through its queries a panel at a time.
// Scores are kept transposed, [keys, queries], so that a vector holds one key's scores for many
// queries: the softmax needs no sums across lanes, and any head size works without padding.
#include "kernels/attention.h"

#include <limits>

#include "kernels/cpu/workspace.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

constexpr int64_t kKeyBlock = 128;
constexpr int kTileRows = kHas32Registers ? 8 : 6;
constexpr float kHidden = -std::numeric_limits<float>::infinity();

HWY_NOINLINE void multiply(int64_t rows, const PanelProduct& product) {
  const PanelProduct in_registers = product;
  multiply_panel<kTileRows>(in_registers, 0, rows);
}

/// A task's scratch memory. Rows of `width` floats are heads padded to whole panels.
struct Scratch {
  Scratch(const AttentionOperands& operands, bool backward, float* memory)
      : width(round_up(operands.head_size, std::max<int64_t>(kPanel, 4))) {
    const auto take = [&](int64_t floats) {
      size += round_up(floats, 16);
      return memory == nullptr ? nullptr : memory + size - round_up(floats, 16);
    };
    const int64_t all_keys = operands.key_segments.longest * width;
    keys = take(all_keys);
    values = take(all_keys);
    queries = take(width * kPanel);
    result = take(width * kPanel);
    rows = take(width * kPanel);
    scores = take(kKeyBlock * kPanel);
    factors = take(kKeyBlock * kPanel);
    if (!backward) return;
    key_gradients = take(all_keys);
    value_gradients = take(all_keys);
    out_gradients = take(width * kPanel);
    gradient_rows = take(width * kPanel);
    score_gradients = take(kKeyBlock * kPanel);
  }

  int64_t width;
  int64_t size = 0;
  float* keys;                       // [keys, width]
  float* values;                     // [keys, width]
  float* queries;                    // [head_size, kPanel]
  float* result;                     // [head_size, kPanel]: the output, or the queries' gradient.
  float* rows;                       // [kPanel, width]: queries or results, one to a row.
  float* scores;                     // [kKeyBlock, kPanel]
  float* factors;                    // [kKeyBlock, kPanel], of dropout.
  float* key_gradients = nullptr;    // [keys, width]
  float* value_gradients = nullptr;  // [keys, width]
  float* out_gradients = nullptr;    // [head_size, kPanel]
  float* gradient_rows = nullptr;    // [kPanel, width]: the same, one query to a row.
  float* score_gradients = nullptr;  // [kKeyBlock, kPanel]
};

/// Up to kPanel consecutive queries of one head.
struct Queries {
  int64_t head;
  Box box;           ///< Their place in q.
  int64_t last_key;  ///< In the segment, of those that the first query sees.

  int64_t count() const { return box.shape.rows; }
  int64_t keys_seen() const { return last_key + count(); }
};

struct Keys {
  int64_t first;  ///< In the segment.
  int64_t count;
};

class HeadGroup {
 public:
  HeadGroup(const AttentionOperands& operands, int64_t task, bool backward, float* memory)
      : in_(operands),
        size_(operands.head_size),
        scale_(1 / std::sqrt(static_cast<float>(size_))),
        segment_(task / operands.key_value_heads()),
        group_(task % operands.key_value_heads()),
        scratch_(operands, backward, memory) {
    const auto* offsets = in_.key_segments.offsets.data<int64_t>(segment_);
    key_box_ = {offsets[0], group_ * size_, {offsets[1] - offsets[0], size_}};
    gather(in_.k, key_box_, scratch_.keys);
    gather(in_.v, key_box_, scratch_.values);
  }

  void forward() const {
    for_queries([&](const Queries& queries) HWY_ATTR { attend(queries); });
  }

  void backward(const AttentionBackward& call) const {
    const int64_t floats = key_box_.shape.rows * scratch_.width;
    std::fill_n(scratch_.key_gradients, floats, 0.0F);
    std::fill_n(scratch_.value_gradients, floats, 0.0F);
    for_queries([&](const Queries& queries) HWY_ATTR { attend_backward(call, queries); });
    scatter(scratch_.key_gradients, call.k_gradient, key_box_);
    scatter(scratch_.value_gradients, call.v_gradient, key_box_);
  }

 private:
  template <class Body>
  void for_queries(const Body& body) const {
    const auto* offsets = in_.query_segments.offsets.data<int64_t>(segment_);
    const int64_t heads = in_.heads() / in_.key_value_heads();
    for (int64_t head = group_ * heads; head < (group_ + 1) * heads; ++head) {
      for (int64_t row = offsets[0]; row < offsets[1]; row += kPanel) {
        const Box box{row, head * size_, {std::min(kPanel, offsets[1] - row), size_}};
        body(Queries{head, box, key_box_.shape.rows - (offsets[1] - row)});
      }
    }
  }

  void gather(const Tensor& from, const Box& box, float* rows) const {
    for (int64_t i = 0; i < box.shape.rows; ++i) {
      Row(from, box.row + i, box.column, size_).widen_to(rows + i * scratch_.width, scratch_.width);
    }
  }

  void scatter(const float* rows, const Tensor& to, const Box& box) const {
    for (int64_t i = 0; i < box.shape.rows; ++i) {
      const Row row(to, box.row + i, box.column, size_);
      for (int64_t j = 0; j < size_; j += kLanes) row.store(j, load(rows + i * scratch_.width + j));
    }
  }

  /// Writes the transposed result of a panel to its queries' rows.
  void scatter_result(const Tensor& to, const Queries& queries) const {
    for (int64_t j = 0; j < size_; j += 4) {
      const float* four[4];
      for (int64_t i = 0; i < 4; ++i)
        four[i] = scratch_.result + std::min(j + i, size_ - 1) * kPanel;
      transpose_four_rows(four, queries.count(), scratch_.rows + j, scratch_.width);
    }
    scatter(scratch_.rows, to, queries.box);
  }

  /// out[keys, queries] = rows[keys, head] · panel[head, queries]
  void dot_keys(const float* rows, Keys keys, const float* panel, float* out) const {
    multiply(keys.count, {.depth = size_,
                          .a = rows + keys.first * scratch_.width,
                          .a_row = scratch_.width,
                          .a_step = 1,
                          .b = panel,
                          .out = out});
  }

  /// result[head, queries] += transpose(rows[keys, head]) · weights[keys, queries]
  void add_to_result(const float* rows, Keys keys, const float* weights) const {
    multiply(size_, {.depth = keys.count,
                     .a = rows + keys.first * scratch_.width,
                     .a_row = 1,
                     .a_step = scratch_.width,
                     .b = weights,
                     .out = scratch_.result,
                     .start = keys.first == 0 ? nullptr : scratch_.result});
  }

  /// sums[keys, head] += weights[keys, queries] · rows[queries, head]
  void add_to_keys(float* sums, Keys keys, const float* weights, const float* rows,
                   int64_t queries) const {
    for (int64_t j = 0; j < size_; j += kPanel) {
      float* out = sums + keys.first * scratch_.width + j;
      multiply(keys.count, {.depth = queries,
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

  void pack_queries(const Queries& queries) const {
    pack_transposed(in_.q, queries.box, scratch_.queries);
    for (int64_t i = 0; i < size_ * kPanel; i += kLanes) {
      store(load(scratch_.queries + i) * splat(scale_), scratch_.queries + i);
    }
  }

  /// Fills in the scores, with the future hidden, and the factors of dropout.
  void score(const Queries& queries, Keys keys) const {
    dot_keys(scratch_.keys, keys, scratch_.queries, scratch_.scores);
    for (int64_t key = std::max<int64_t>(0, queries.last_key + 1 - keys.first); key < keys.count;
         ++key) {
      const Floats first_to_see = splat(static_cast<float>(keys.first + key - queries.last_key));
      for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
        float* scores = scratch_.scores + key * kPanel + lane;
        const auto is_blind = hn::Iota(kFloats, static_cast<float>(lane)) < first_to_see;
        store(hn::IfThenElse(is_blind, splat(kHidden), load(scores)), scores);
      }
    }
    if (in_.dropout) draw_factors(queries, keys);
  }

  void draw_factors(const Queries& queries, Keys keys) const {
    constexpr int64_t kGroup = DropoutDraw::kGroup;
    const DropoutDraw draw(in_.dropout);
    const int64_t first_place = *in_.dropout.origins.data<int64_t>(key_box_.row + keys.first, 1);
    const int64_t skipped = first_place % kGroup;
    for (int64_t query = 0; query < kPanel; ++query) {
      const int64_t row = queries.box.row + std::min(query, queries.count() - 1);
      const auto* origin = in_.dropout.origins.data<int64_t>(row);
      float factors[kKeyBlock + 2 * kGroup];
      for (int64_t i = 0; i < skipped + keys.count; i += kGroup) {
        draw.factors(origin[0], origin[1], queries.head, (first_place + i) / kGroup, factors + i);
      }
      for (int64_t key = 0; key < keys.count; ++key) {
        scratch_.factors[key * kPanel + query] = factors[skipped + key];
      }
    }
  }

  /// Turns one vector of queries' scores into weights relative to the largest score so far, and
  /// shrinks what was summed relative to an earlier largest.
  HWY_INLINE void weigh(Keys keys, int64_t lane, Floats& largest, Floats& sum) const {
    float* scores = scratch_.scores + lane;
    const float* factors = in_.dropout ? scratch_.factors + lane : nullptr;
    const int64_t end = keys.count * kPanel;
    Floats top = largest;
    for (int64_t i = 0; i < end; i += kPanel) top = hn::Max(top, load(scores + i));
    Floats block_sum = splat(0);
    for (int64_t i = 0; i < end; i += kPanel) {
      const Floats weight = exponential(load(scores + i) - top);
      block_sum += weight;
      store(factors != nullptr ? weight * load(factors + i) : weight, scores + i);
    }
    if (keys.first > 0) {
      const Floats shrink = exponential(largest - top);
      scale_result(lane, shrink);
      block_sum = hn::MulAdd(sum, shrink, block_sum);
    }
    largest = top;
    sum = block_sum;
  }

  HWY_INLINE void scale_result(int64_t lane, Floats factor) const {
    float* result = scratch_.result + lane;
    for (int64_t i = 0; i < size_ * kPanel; i += kPanel)
      store(load(result + i) * factor, result + i);
  }

  void attend(const Queries& queries) const {
    pack_queries(queries);
    Floats largest[2] = {splat(kHidden), splat(kHidden)};
    Floats sums[2] = {splat(0), splat(0)};
    for (int64_t first = 0; first < queries.keys_seen(); first += kKeyBlock) {
      const Keys keys{first, std::min(kKeyBlock, queries.keys_seen() - first)};
      score(queries, keys);
      for (int half = 0; half < 2; ++half) weigh(keys, half * kLanes, largest[half], sums[half]);
      add_to_result(scratch_.values, keys, scratch_.scores);
    }
    float log_sums[kPanel];
    for (int half = 0; half < 2; ++half) {
      scale_result(half * kLanes, splat(1) / sums[half]);
      store(largest[half] + hn::Log(kFloats, sums[half]), log_sums + half * kLanes);
    }
    scatter_result(in_.out, queries);
    for (int64_t i = 0; i < queries.count(); ++i) {
      *in_.log_sums.data<float>(queries.box.row + i, queries.head) = log_sums[i];
    }
  }

  /// The dot product of a query's output and its gradient: the mean of its weights' gradients.
  float mean_gradient(const Queries& queries, int64_t query) const {
    const Row out(in_.out, queries.box.row + query, queries.box.column, size_);
    const float* gradient = scratch_.gradient_rows + query * scratch_.width;
    Floats sum = splat(0);
    for (int64_t j = 0; j < size_; j += kLanes)
      sum = hn::MulAdd(out.load(j), load(gradient + j), sum);
    return sum_of(sum);
  }

  /// Turns the scores into weights, and the weights' gradients into those of q · k.
  HWY_INLINE void weigh_backward(Keys keys, int64_t lane, Floats log_sum, Floats mean) const {
    float* scores = scratch_.scores + lane;
    float* gradients = scratch_.score_gradients + lane;
    const float* factors = in_.dropout ? scratch_.factors + lane : nullptr;
    const Floats scale = splat(scale_);
    for (int64_t i = 0; i < keys.count * kPanel; i += kPanel) {
      const Floats weight = exponential(load(scores + i) - log_sum);
      const Floats factor = factors != nullptr ? load(factors + i) : splat(1);
      store(weight * factor, scores + i);
      store(weight * scale * hn::MulSub(load(gradients + i), factor, mean), gradients + i);
    }
  }

  void attend_backward(const AttentionBackward& call, const Queries& queries) const {
    pack_queries(queries);
    pack_transposed(call.out_gradient, queries.box, scratch_.out_gradients);
    gather(in_.q, queries.box, scratch_.rows);
    gather(call.out_gradient, queries.box, scratch_.gradient_rows);
    float log_sums[kPanel] = {};
    float means[kPanel] = {};
    for (int64_t i = 0; i < queries.count(); ++i) {
      log_sums[i] = *in_.log_sums.data<float>(queries.box.row + i, queries.head);
      means[i] = mean_gradient(queries, i);
    }
    for (int64_t first = 0; first < queries.keys_seen(); first += kKeyBlock) {
      const Keys keys{first, std::min(kKeyBlock, queries.keys_seen() - first)};
      score(queries, keys);
      dot_keys(scratch_.values, keys, scratch_.out_gradients, scratch_.score_gradients);
      for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
        weigh_backward(keys, lane, load(log_sums + lane), load(means + lane));
      }
      add_to_keys(scratch_.value_gradients, keys, scratch_.scores, scratch_.gradient_rows,
                  queries.count());
      add_to_keys(scratch_.key_gradients, keys, scratch_.score_gradients, scratch_.rows,
                  queries.count());
      add_to_result(scratch_.keys, keys, scratch_.score_gradients);
    }
    scatter_result(call.q_gradient, queries);
  }

  const AttentionOperands& in_;
  int64_t size_;
  float scale_;
  int64_t segment_;
  int64_t group_;
  Scratch scratch_;
  Box key_box_;
};

int64_t head_groups(const AttentionOperands& operands) {
  return operands.query_segments.count() * operands.key_value_heads();
}

int64_t attention_workspace(const CpuDevice& device, const AttentionOperands& operands,
                            bool backward) {
  return device.scratch_bytes(head_groups(operands), Scratch(operands, backward, nullptr).size);
}

template <class Body>
void for_head_groups(CpuDevice& device, const AttentionOperands& operands, bool backward,
                     const Body& body) {
  device.run_tasks(head_groups(operands), Scratch(operands, backward, nullptr).size,
                   [&](int64_t task, float* memory)
                       HWY_ATTR { body(HeadGroup(operands, task, backward, memory)); });
}

void attention(CpuDevice& device, const Attention& call) {
  for_head_groups(device, call.operands, false,
                  [](const HeadGroup& group) HWY_ATTR { group.forward(); });
}

void attention_backward(CpuDevice& device, const AttentionBackward& call) {
  for_head_groups(device, call.operands, true,
                  [&](const HeadGroup& group) HWY_ATTR { group.backward(call); });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(Attention, attention)
MEGALITH_DISPATCH(AttentionBackward, attention_backward)

HWY_EXPORT(attention_workspace);
int64_t workspace_bytes(const CpuDevice& device, const AttentionOperands& operands, bool backward) {
  return HWY_DYNAMIC_DISPATCH(attention_workspace)(device, operands, backward);
}
}  // namespace megalith
#endif
