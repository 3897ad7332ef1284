// What the two passes of attention share. Highway includes this file once for each instruction set.
//
// A task takes one key/value head of one segment, and goes through its queries a panel at a time.
// Scores are kept transposed, [keys, queries], so that a vector holds one key's scores for many
// queries: the softmax needs no sums across lanes, and any head size works without padding.
#if defined(MEGALITH_ATTENTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MEGALITH_ATTENTION_INL
#undef MEGALITH_ATTENTION_INL
#else
#define MEGALITH_ATTENTION_INL
#endif

#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/attention.h"
#include "kernels/cpu/dropout-inl.h"
#include "kernels/cpu/soft_cap-inl.h"
#include "kernels/cpu/tiles-inl.h"
#include "kernels/cpu/unrolled_bias.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE::attention_parts {

inline constexpr int kTileRows = kHas32Registers ? 8 : 6;
inline constexpr int64_t kKeyBlock = 144;  ///< Whole tiles of either height.
inline constexpr float kHidden = -std::numeric_limits<float>::infinity();

/// Only the first `shape.columns` columns of the result are defined.
inline HWY_NOINLINE void multiply(Shape shape, const PanelGemm& gemm) {
  const PanelGemm in_registers = gemm;
  if (shape.columns > kLanes) return multiply_panel<kTileRows>(in_registers, 0, shape.rows);
  multiply_panel<8, 1>(in_registers, 0, shape.rows);
}

enum class AttentionPass { kForward, kBackward };

/// A task's scratch memory. Rows of `width` floats are heads padded to whole panels.
struct Scratch {
  /// With null `memory`, it only computes its size.
  Scratch(const AttentionOperands& operands, AttentionPass pass, float* memory)
      : width(round_up(operands.head_size, std::max<int64_t>(kPanel, 4))) {
    const auto take = [&](int64_t floats) {
      const int64_t start = std::exchange(size, size + round_up(floats, 16));
      return memory == nullptr ? nullptr : memory + start;
    };
    const int64_t all_keys = operands.key_segments.longest * width;
    const int64_t leads = operands.query_segments.longest + operands.key_segments.longest + kPanel;
    keys = take(all_keys);
    values = take(all_keys);
    queries = take(width * kPanel);
    result = take(width * kPanel);
    rows = take(width * kPanel);
    scores = take(kKeyBlock * kPanel);
    if (operands.dropout) factors = take(kKeyBlock * kPanel);
    if (operands.has_bias()) biases = take(leads);
    if (pass == AttentionPass::kForward) return;
    key_gradients = take(all_keys);
    value_gradients = take(all_keys);
    out_gradients = take(width * kPanel);
    gradient_rows = take(width * kPanel);
    score_gradients = take(kKeyBlock * kPanel);
    if (operands.relative_bias) bias_gradients = take(leads);
  }

  int64_t width;
  int64_t size = 0;
  float* keys;                       // [keys, width]
  float* values;                     // [keys, width]
  float* queries;                    // [head_size, kPanel]
  float* result;                     // [head_size, kPanel]: the output, or the queries' gradient.
  float* rows;                       // [kPanel, width]: queries or results, one to a row.
  float* scores;                     // [kKeyBlock, kPanel]
  float* factors = nullptr;          // [kKeyBlock, kPanel], of dropout.
  float* biases = nullptr;           // An UnrolledBias.
  float* key_gradients = nullptr;    // [keys, width]
  float* value_gradients = nullptr;  // [keys, width]
  float* out_gradients = nullptr;    // [head_size, kPanel]
  float* gradient_rows = nullptr;    // [kPanel, width]: the same, one query to a row.
  float* score_gradients = nullptr;  // [kKeyBlock, kPanel]
  float* bias_gradients = nullptr;   // An UnrolledBias.
};

/// Up to kPanel consecutive queries of one head.
struct Queries {
  int64_t head;
  Box box;          ///< Their position in q.
  int64_t own_key;  ///< The index of the task's key that is aligned with the first query.

  int64_t count() const { return box.shape.rows; }
};

/// Up to kKeyBlock consecutive keys.
struct Keys {
  int64_t first;  ///< Among the task's.
  int64_t count;
  bool is_first_block;  ///< Of the visible blocks. Every query sees a key in the first.
};

/// A task's keys and values, and the steps that both passes take with them.
class HeadGroup {
 public:
  HeadGroup(const AttentionOperands& operands, int64_t segment, int64_t group,
            const Scratch& scratch)
      : in_(operands),
        size_(operands.head_size),
        segment_(segment),
        group_(group),
        scratch_(scratch) {
    const auto* queries = in_.query_segments.offsets.data<int64_t>(segment);
    first_query_ = queries[0];
    queries_ = queries[1] - queries[0];
    const auto* keys = in_.key_segments.offsets.data<int64_t>(segment);
    const int64_t window = in_.mask.window;
    const int64_t first = window > 0 ? std::max(keys[0], keys[1] - queries_ - window + 1) : keys[0];
    key_box_ = {first, group * size_, {keys[1] - first, size_}};
    gather(in_.k, key_box_, scratch_.keys);
    gather(in_.v, key_box_, scratch_.values);
  }

  const AttentionOperands& operands() const { return in_; }
  const Scratch& scratch() const { return scratch_; }
  const Box& key_box() const { return key_box_; }
  int64_t segment() const { return segment_; }
  UnrolledBias unrolled_in(float* memory) const {
    return {memory, queries_, key_box_.shape.rows, kPanel};
  }

  template <class Body>
  void for_heads(const Body& body) const {
    const int64_t heads = in_.heads() / in_.key_value_heads();
    for (int64_t head = group_ * heads; head < (group_ + 1) * heads; ++head) {
      if (in_.relative_bias) unrolled_in(scratch_.biases).unroll(in_.relative_bias, head);
      if (in_.alibi) unrolled_in(scratch_.biases).unroll(in_.alibi, head);
      body(head);
    }
  }

  /// Packs each panel of queries, scaled, before `body` is given it.
  template <class Body>
  void for_queries(int64_t head, const Body& body) const {
    for (int64_t done = 0; done < queries_; done += kPanel) {
      const Box box{first_query_ + done, head * size_, {std::min(kPanel, queries_ - done), size_}};
      pack_transposed(in_.q, box, scratch_.queries);
      for (int64_t i = 0; i < size_ * kPanel; i += kLanes) {
        store(load(scratch_.queries + i) * splat(in_.scale), scratch_.queries + i);
      }
      body(Queries{head, box, key_box_.shape.rows - queries_ + done});
    }
  }

  /// Fills in the scores and the factors of dropout of each block before `body` is given it.
  template <class Body>
  void for_keys(const Queries& queries, const Body& body) const {
    const AttentionMask mask = in_.mask;
    const int64_t start =
        mask.window > 0 ? std::max<int64_t>(0, queries.own_key - mask.window + 1) : 0;
    const int64_t end = mask.is_causal ? queries.own_key + queries.count() : key_box_.shape.rows;
    for (int64_t first = start; first < end; first += kKeyBlock) {
      const Keys keys{first, std::min(kKeyBlock, end - first), first == start};
      score(queries, keys);
      if (in_.dropout) draw_factors(queries, keys);
      body(keys);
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
      const float* from = rows + i * scratch_.width;
      for (int64_t j = 0; j < row.size(); j += kLanes) row.store(j, load(from + j));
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

  /// out[keys, queries] = rows[keys, head] · panel[head, queries] + biases
  void dot_keys(const float* rows, const Queries& queries, Keys keys, const float* panel,
                float* out, const float* biases = nullptr) const {
    multiply({keys.count, queries.count()}, {.depth = size_,
                                             .a = rows + keys.first * scratch_.width,
                                             .a_row = scratch_.width,
                                             .a_step = 1,
                                             .b = panel,
                                             .out = out,
                                             .start = biases,
                                             .start_stride = -1});
  }

  /// result[head, queries] += transpose(rows[keys, head]) · weights[keys, queries]
  void add_to_result(const float* rows, const Queries& queries, Keys keys,
                     const float* weights) const {
    multiply({size_, queries.count()}, {.depth = keys.count,
                                        .a = rows + keys.first * scratch_.width,
                                        .a_row = 1,
                                        .a_step = scratch_.width,
                                        .b = weights,
                                        .out = scratch_.result,
                                        .start = keys.is_first_block ? nullptr : scratch_.result});
  }

 private:
  void score(const Queries& queries, Keys keys) const {
    const int64_t lead = queries.own_key - keys.first;
    dot_keys(scratch_.keys, queries, keys, scratch_.queries, scratch_.scores,
             in_.has_bias() ? unrolled_in(scratch_.biases).at(lead) : nullptr);
    if (in_.cap > 0) cap_scores(queries, keys);
    if (in_.mask.is_causal) {
      for (int64_t key = std::max<int64_t>(0, lead + 1); key < keys.count; ++key)
        show_only(key, key - lead, kPanel);
    }
    const int64_t window = in_.mask.window;
    if (window == 0) return;
    for (int64_t key = 0; key < std::min(keys.count, lead + kPanel - window); ++key) {
      show_only(key, 0, key - lead + window);
    }
  }

  HWY_NOINLINE void cap_scores(const Queries& queries, Keys keys) const {
    const float cap = in_.cap;
    for (int64_t lane = 0; lane < queries.count(); lane += kLanes) {
      float* scores = scratch_.scores + lane;
      for (int64_t i = 0; i < keys.count * kPanel; i += kPanel)
        store(soft_capped(load(scores + i), cap), scores + i);
    }
  }

  /// Masks a key of the block for all queries outside [first, end).
  HWY_INLINE void show_only(int64_t key, int64_t first, int64_t end) const {
    for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
      float* scores = scratch_.scores + key * kPanel + lane;
      const Floats query = hn::Iota(kFloats, static_cast<float>(lane));
      const auto sees = hn::AndNot(query < splat(static_cast<float>(first)),
                                   query < splat(static_cast<float>(end)));
      store(hn::IfThenElse(sees, load(scores), splat(kHidden)), scores);
    }
  }

  void draw_factors(const Queries& queries, Keys keys) const {
    constexpr int64_t kGroup = DropoutDraw::kGroup;
    const DropoutDraw draw(in_.dropout);
    const Tensor& origins = in_.dropout.origins;
    const int64_t first_position =
        keys.first +
        (in_.mask.is_causal ? *origins.data<int64_t>(first_query_, 1) : in_.first_key_position);
    const int64_t skipped = first_position % kGroup;
    uint64_t high[kPanel];
    uint64_t low[kPanel];
    for (int64_t query = 0; query < kPanel; ++query) {
      const auto* origin =
          origins.data<int64_t>(queries.box.row + std::min(query, queries.count() - 1));
      high[query] = draw.sequence(origin[0], queries.head);
      low[query] = origin[1] << 32 | first_position / kGroup;
    }
    // A word holds the draws of two keys.
    uint32_t words[(kKeyBlock + kGroup) / 2][kPanel];
    constexpr hn::Rebind<uint32_t, decltype(kLongs)> kLowHalves;
    const RandomStream stream = in_.dropout.stream;
    for (int64_t group = 0; group * kGroup < skipped + keys.count; ++group) {
      for (int64_t lane = 0; lane < kPanel; lane += kLongLanes) {
        const LaneBits bits = random_lanes(stream, hn::LoadU(kLongs, high + lane),
                                           hn::LoadU(kLongs, low + lane) + hn::Set(kLongs, group));
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          hn::StoreU(hn::TruncateTo(kLowHalves, bits.words[i]), kLowHalves,
                     words[4 * group + i] + lane);
        }
      }
    }
    float* factors = scratch_.factors;
    for (int64_t key = skipped; key < skipped + keys.count; ++key) {
      for (int64_t lane = 0; lane < kPanel; lane += kLanes, factors += kLanes) {
        const Words both = hn::LoadU(kWords, words[key >> 1] + lane);
        const Words draws =
            (key & 1) != 0 ? hn::ShiftRight<16>(both) : hn::And(both, hn::Set(kWords, 0xffff));
        store(dropout_factors(draw, draws), factors);
      }
    }
  }

  const AttentionOperands& in_;
  int64_t size_;
  int64_t segment_;
  int64_t group_;
  Scratch scratch_;
  int64_t first_query_ = 0;
  int64_t queries_ = 0;
  Box key_box_;  // Excludes the keys before the sliding window.
};

inline int64_t head_groups(const AttentionOperands& operands) {
  return operands.query_segments.count() * operands.key_value_heads();
}

inline int64_t scratch_bytes(const CpuDevice& device, const AttentionOperands& operands,
                             AttentionPass pass) {
  return device.scratch_bytes(head_groups(operands), Scratch(operands, pass, nullptr).size);
}

/// Threads finish together if each ends on small tasks.
inline std::vector<int64_t> largest_first(const AttentionOperands& operands) {
  const auto* queries = operands.query_segments.offsets.data<int64_t>();
  const auto* keys = operands.key_segments.offsets.data<int64_t>();
  std::vector<int64_t> segments(operands.query_segments.count());
  std::iota(segments.begin(), segments.end(), 0);
  std::ranges::stable_sort(segments, std::greater(), [&](int64_t i) {
    return (queries[i + 1] - queries[i]) * (keys[i + 1] - keys[i]);
  });
  return segments;
}

template <class Body>
void for_head_groups(CpuDevice& device, const AttentionOperands& operands, AttentionPass pass,
                     const Body& body) {
  const std::vector<int64_t> segments = largest_first(operands);
  const int64_t groups = operands.key_value_heads();
  device.run_tasks(head_groups(operands), Scratch(operands, pass, nullptr).size,
                   [&](int64_t task, float* memory) HWY_ATTR {
                     body(HeadGroup(operands, segments[task / groups], task % groups,
                                    Scratch(operands, pass, memory)));
                   });
}

}  // namespace megalith::HWY_NAMESPACE::attention_parts
HWY_AFTER_NAMESPACE();

#endif
