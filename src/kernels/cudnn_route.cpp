#include "kernels/cudnn_route.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace megalith {
namespace {

using enum CudnnBackward;

constexpr int64_t kCudnnTile = 128;

/// Earlier versions refuse ragged sequences on Ampere, and read their workspace unset on Hopper.
constexpr int kCudnnWithRaggedSequences = 91801;
constexpr int kCudnnWithOrderedSums = 92500;

/// For our table, and for cuDNN's fixed overhead.
constexpr int64_t kCudnnSpareBytes = kMiB;

int64_t power_of_two_from(int64_t least) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)));
}

int64_t power_of_two_up_to(int64_t most) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
}

/// One key/value head of one sequence cannot be split, and may take up to this much.
int64_t most_score_bytes(const Hardware& gpu) { return 4 * usual_workspace_bytes(gpu); }

/// The workspace for one key/value head of one sequence. The tests on the null GPU check these
/// formulas against cuDNN's own figures.
class HeadCost {
 public:
  HeadCost(const Hardware& gpu, const AttentionProblem& problem, CudnnBackward backward)
      : gpu_(gpu), problem_(problem), backward_(backward) {}

  /// The length that cuDNN is given for a call whose longest sequence has `length` tokens.
  int64_t padded(int64_t length) const {
    return problem_.is_ragged ? power_of_two_from(std::max(length, kCudnnTile)) : length;
  }

  /// The term that decides the split: the scores, or else the fp32 accumulators of q's gradient.
  int64_t main_bytes(int64_t queries, int64_t keys) const {
    const int64_t sum_bytes = gpu_.capability == kHopper ? 4 : 8;
    return group() * tiled(queries) *
           (backward_ == kKeepsScores ? 2 * tiled(keys) : sum_bytes * channels());
  }

  /// Two fp32 statistics, and under grouped-query attention each head's gradients of k and v.
  int64_t other_bytes(int64_t queries, int64_t keys) const {
    return group() * (8 * tiled(queries) + (group() > 1 ? 4 * tiled(keys) * channels() : 0));
  }

 private:
  int64_t tiled(int64_t length) const { return round_up(padded(length), kCudnnTile); }
  int64_t group() const { return problem_.heads / problem_.key_value_heads; }
  int64_t channels() const { return round_up(problem_.head_size, 64); }

  const Hardware& gpu_;
  const AttentionProblem& problem_;
  CudnnBackward backward_;
};

/// Why neither pass can go to cuDNN; empty if one can.
std::string reason_against_forward(const Hardware& gpu, const AttentionProblem& problem) {
  if (gpu.cudnn_version == 0) return "there is no cuDNN";
  if (problem.type == DType::kF32) return "cuDNN has no attention in fp32; --bf16 avoids this";
  if (problem.has_bias) return "cuDNN has no relative position bias";
  if (problem.has_cap) return "cuDNN cannot combine --attn-logit-softcapping with its masks";
  if (problem.has_other_slopes) {
    return "cuDNN has ALiBi only for causal attention with all heads on one rank, and so not with "
           "tensor or context parallelism, Ulysses or FPDT";
  }
  // Some versions would draw the mask in a kernel that the backward pass does not match.
  if (problem.finds_largest_scores && problem.has_dropout)
    return "--qk-clip is combined with dropout; --attention-dropout 0 avoids this";
  if (problem.has_window_edge)
    return "the edge of a sliding window lies between two chunks of context parallelism";
  if (problem.has_cache) return "it reads a KV cache";
  if (problem.head_size % 8 != 0 || problem.head_size > 256) {
    return fmt::format(
        "cuDNN needs a head size (--kv-channels) of at most 256 that 8 divides, not {}",
        problem.head_size);
  }
  if (std::min(problem.longest_queries, problem.longest_keys) < kMinLibraryLength)
    return fmt::format("sequences of under {} tokens gain nothing from cuDNN", kMinLibraryLength);
  if (problem.most_elements > INT32_MAX) {
    return "its operands have over 2^31 elements; a smaller --micro-batch-size, or "
           "--ds-sequence-parallel-fpdt, avoids this";
  }
  if (problem.is_ragged && gpu.cudnn_version < kCudnnWithRaggedSequences)
    return "the sequences have unequal lengths; cuDNN 9.18.1 or later avoids this";
  if (problem.has_dropout && gpu.portable_dropout)
    return "--portable-dropout asks for the CPU's masks; leaving it out avoids this";
  return {};
}

/// Sets `route.backward`, or else `route.fallback`.
void choose_backward(const Hardware& gpu, const AttentionProblem& problem, CudnnRoute& route) {
  const int generation = gpu.capability / 10 * 10;
  const auto not_deterministic = [&](std::string_view with, std::string_view other_way = "") {
    route.fallback = fmt::format(
        "on this GPU cuDNN has no deterministic backward pass with {}; --fast-attention avoids "
        "this, at the price of bitwise resume{}",
        with, other_way);
  };
  if (generation != kHopper && problem.head_size > 128) {
    route.fallback = "on this GPU cuDNN's backward pass needs a head size of at most 128";
  } else if (gpu.fast_attention) {
    route.backward = kAtomic;
  } else if (problem.is_ragged && generation != kHopper && generation != kBlackwell) {
    not_deterministic("sequences of unequal lengths");
  } else if (problem.has_dropout && generation == kBlackwell) {
    not_deterministic("dropout", ", and so does --attention-dropout 0");
  } else if (problem.has_alibi && generation == kBlackwell) {
    not_deterministic("ALiBi");
  } else if (HeadCost(gpu, problem, kKeepsScores)
                 .main_bytes(problem.longest_queries, problem.longest_keys) <=
             most_score_bytes(gpu)) {
    route.backward = kKeepsScores;
  } else if (generation == kHopper && gpu.cudnn_version >= kCudnnWithOrderedSums) {
    route.backward = kOrdered;
  } else {
    not_deterministic(fmt::format("{} tokens", problem.longest_keys),
                      generation == kHopper ? ", and so does cuDNN 9.25 or later" : "");
  }
}

/// How many key/value heads of how many sequences go into one call.
struct CallSize {
  int64_t sequences = 1;
  int64_t heads = 0;
};

/// The largest call with at most `room` (sequence, head) pairs. Sequences of equal length are
/// split into equal calls, so that they share one plan.
CallSize call_size(const AttentionProblem& problem, int64_t sequences, int64_t room) {
  const int64_t heads = divisor_up_to(problem.key_value_heads, room);
  return {divisor_up_to(problem.is_ragged ? power_of_two_from(sequences) : sequences,
                        room / problem.key_value_heads),
          heads};
}

}  // namespace

CudnnRoute route_to_cudnn(const Hardware& gpu, const AttentionProblem& problem) {
  CudnnRoute route{.fallback = reason_against_forward(gpu, problem)};
  if (!route.fallback.empty()) return route;
  choose_backward(gpu, problem, route);
  route.has_backward = route.fallback.empty();
  // Only the library that generated a dropout mask can regenerate it.
  route.has_forward = route.has_backward || !problem.has_dropout;

  // The largest call comes from a micro-batch in which every sequence has the maximum length.
  const HeadCost cost(gpu, problem, route.backward);
  const int64_t main_bytes = cost.main_bytes(problem.longest_queries, problem.longest_keys);
  const int64_t sequences =
      std::max(divide_up(problem.queries, cost.padded(problem.longest_queries)),
               divide_up(problem.keys, cost.padded(problem.longest_keys)));
  const CallSize size = call_size(problem, sequences, usual_workspace_bytes(gpu) / main_bytes);
  if (problem.has_alibi && size.heads < problem.key_value_heads) {
    return {.fallback = fmt::format("cuDNN's ALiBi needs all heads in one call, and at {} tokens "
                                    "they do not fit its workspace; --fast-attention needs less",
                                    problem.longest_keys)};
  }
  route.workspace_bytes =
      kCudnnSpareBytes +
      size.sequences * size.heads *
          (main_bytes + cost.other_bytes(problem.longest_queries, problem.longest_keys));
  return route;
}

std::vector<CudnnPart> split_attention(const Hardware& gpu, const AttentionOperands& operands,
                                       const CudnnRoute& route) {
  const AttentionProblem problem = problem_of(operands);
  const HeadCost cost(gpu, problem, route.backward);
  const int64_t count = operands.query_segments.count();
  const auto padded_length = [&](const Segments& segments, const Extent& run) {
    const std::vector<int64_t>& offsets = *segments.host_offsets;
    int64_t longest = 0;
    for (int64_t i = run.first; i < run.end(); ++i)
      longest = std::max(longest, offsets[i + 1] - offsets[i]);
    return cost.padded(longest);
  };
  // The call for a run of segments, and how many sequences of its length fit into one call.
  const auto call_for = [&](const Extent& run) {
    const int64_t queries = padded_length(operands.query_segments, run);
    const int64_t keys = padded_length(operands.key_segments, run);
    const int64_t bytes = cost.main_bytes(queries, keys) + cost.other_bytes(queries, keys);
    const CallSize size =
        call_size(problem, count, (route.workspace_bytes - kCudnnSpareBytes) / bytes);
    return std::pair{CudnnPart{run, {0, size.heads}, queries, keys}, size.sequences};
  };
  std::vector<CudnnPart> parts;
  for (int64_t next = 0; next < count; next = parts.back().segments.end()) {
    int64_t taken =
        problem.is_ragged ? power_of_two_up_to(count - next) : call_for({next, 1}).second;
    while (call_for({next, taken}).second < taken) taken /= 2;
    CudnnPart part = call_for({next, taken}).first;
    for (; part.key_value_heads.first < problem.key_value_heads;
         part.key_value_heads.first += part.key_value_heads.count) {
      parts.push_back(part);
    }
  }
  return parts;
}

}  // namespace megalith
