#include "kernels/attention_problem.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace megalith {

AttentionProblem problem_of(const AttentionOperands& operands) {
  constexpr int64_t kRoundLength = 128;
  const auto& [q, k, v] = std::tie(operands.q, operands.k, operands.v);
  const Segments& queries = operands.query_segments;
  const Segments& keys = operands.key_segments;
  // Without a causal mask, equal lengths that are not round are a coincidence. They count as
  // ragged, so that the library does not compile a plan for each such length.
  const auto is_ragged = [&](const Segments& segments, const Tensor& x) {
    return segments.count() * segments.longest != x.rows() ||
           (!operands.mask.is_causal && segments.longest % kRoundLength != 0);
  };
  return {.type = q.type(),
          .heads = operands.heads(),
          .key_value_heads = operands.key_value_heads(),
          .head_size = operands.head_size,
          .queries = q.rows(),
          .keys = k.rows(),
          .longest_queries = queries.longest,
          .longest_keys = keys.longest,
          .most_elements =
              std::max({q.rows() * q.stride(), k.rows() * k.stride(), v.rows() * v.stride()}),
          .is_ragged = is_ragged(queries, q) || is_ragged(keys, k),
          .has_dropout = static_cast<bool>(operands.dropout),
          .has_bias = static_cast<bool>(operands.relative_bias),
          .has_cache = operands.reads_cache || (operands.mask.is_causal && q.rows() != k.rows()),
          .has_cap = operands.cap > 0,
          .has_window_edge = !operands.mask.is_causal && operands.mask.window > 0,
          .has_alibi = static_cast<bool>(operands.alibi),
          .has_other_slopes = operands.alibi && (operands.alibi.heads != operands.heads() ||
                                                 !operands.mask.is_causal),
          .finds_largest_scores = static_cast<bool>(operands.largest_scores)};
}

int64_t usual_workspace_bytes(const Hardware& gpu) {
  // A tile of 64 GiB may report a little less, and must still get what `plan` assumes.
  const int64_t bytes =
      gpu.kind == DeviceKind::kXpu ? gpu.memory_bytes / 28 : gpu.memory_bytes / 32;
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
}

int64_t divisor_up_to(int64_t number, int64_t most) {
  int64_t divisor = std::clamp<int64_t>(most, 1, number);
  while (number % divisor != 0) --divisor;
  return divisor;
}

}  // namespace megalith
