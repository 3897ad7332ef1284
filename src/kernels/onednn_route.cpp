#include "kernels/onednn_route.h"

#include <fmt/format.h>

#include <algorithm>

namespace megalith {
namespace {

/// The backward pass keeps the weights and their gradient in fp32, and each rounded. This allows
/// for one more matrix in fp32.
constexpr int64_t kOnednnBytesPerScore = 16;

/// For the gradients of q, k and v, and for oneDNN's copies of its operands.
constexpr int64_t kOnednnBytesPerChannel = 24;

/// Empty if oneDNN has what the problem needs.
std::string missing_in_onednn(const AttentionProblem& problem) {
  if (problem.has_dropout)
    return "oneDNN has no attention dropout; --attention-dropout 0 avoids this";
  if (problem.has_bias || problem.has_alibi) return "it has a relative position bias or ALiBi";
  if (problem.has_cap) return "oneDNN has no backward pass with --attn-logit-softcapping";
  if (problem.finds_largest_scores) return "oneDNN does not give --qk-clip the largest logits";
  if (problem.has_cache) return "it reads a KV cache";
  if (std::min(problem.longest_queries, problem.longest_keys) < kMinLibraryLength)
    return fmt::format("sequences of under {} tokens gain nothing from oneDNN", kMinLibraryLength);
  // Its log-sum-exp is also less exact than ours, which would show with so few channels.
  if (problem.head_size < 16) return "heads of under 16 channels gain nothing from oneDNN";
  if (problem.is_ragged) return "oneDNN needs sequences of one fixed length";
  return {};
}

}  // namespace

OnednnRoute route_to_onednn(const Hardware& gpu, const AttentionProblem& problem) {
  if (std::string missing = missing_in_onednn(problem); !missing.empty()) return {missing};
  const int64_t scores = problem.longest_queries * problem.longest_keys;
  const int64_t channels =
      std::max(problem.longest_queries, problem.longest_keys) * (problem.head_size + 1);
  const int64_t group = problem.heads / problem.key_value_heads;
  // The workspace for one key/value head of one sequence, which cannot be split.
  const int64_t head_bytes =
      group * (kOnednnBytesPerScore * scores + kOnednnBytesPerChannel * channels);
  if (head_bytes > 4 * usual_workspace_bytes(gpu)) {
    return {
        fmt::format("at {} tokens the scores of one key/value head do not fit oneDNN's workspace; "
                    "--context-parallel-size or --ds-sequence-parallel-fpdt avoids this",
                    problem.longest_keys)};
  }
  const int64_t room = usual_workspace_bytes(gpu) / head_bytes;
  const int64_t heads = divisor_up_to(problem.key_value_heads, room);
  if (heads * problem.head_size * size_of(problem.type) % 64 != 0) {
    return {fmt::format(
        "oneDNN needs heads that start on 64 bytes; a head size (--kv-channels) of {} avoids this",
        round_up(problem.head_size, 32))};
  }
  const int64_t sequences = divisor_up_to(problem.queries / problem.longest_queries,
                                          group > 1 ? 1 : room / problem.key_value_heads);
  const int64_t mask_bytes = scores * size_of(DType::kF32);
  return {{}, sequences, heads, kMiB + mask_bytes + sequences * heads * head_bytes};
}

}  // namespace megalith
