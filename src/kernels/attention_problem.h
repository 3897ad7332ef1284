// The facts that decide between a vendor's attention library and our own kernels.
#pragma once

#include "device/hardware.h"
#include "kernels/attention.h"

namespace megalith {

/// Shorter sequences fit one tile of our own kernels, and are not worth a library's plan.
inline constexpr int64_t kMinLibraryLength = 64;

/// Everything that the choice depends on.
struct AttentionProblem {
  DType type = DType::kBF16;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_size = 0;
  int64_t queries = 0;  ///< In all sequences.
  int64_t keys = 0;
  int64_t longest_queries = 0;
  int64_t longest_keys = 0;
  int64_t most_elements = 0;  ///< From the first to the last element of any one operand.
  bool is_ragged = false;     ///< Whether the lengths differ, or may differ in the next call.
  bool has_dropout = false;
  bool has_bias = false;
  bool has_cache = false;
  bool has_cap = false;
  bool has_window_edge = false;  ///< A window without a causal mask.
  bool has_alibi = false;
  /// Whether ALiBi differs from that of a causal model with only these heads.
  bool has_other_slopes = false;
  bool finds_largest_scores = false;
};

AttentionProblem problem_of(const AttentionOperands& operands);

/// The workspace that a library's calls are split to fit: 2 GiB on a GPU of 64 or 80 GB. Using the
/// free memory instead would make the split, and so the bits, differ from run to run.
int64_t usual_workspace_bytes(const Hardware& gpu);

/// The largest divisor of `number` that is at most `most`; 1 if `most` is 0.
int64_t divisor_up_to(int64_t number, int64_t most);

}  // namespace megalith
