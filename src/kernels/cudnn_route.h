// Whether a GPU gives attention to cuDNN, and in which calls. This is decided from sizes alone, so
// `plan` and the GPU agree, and so do the two passes and a run that resumes.
//
// cuDNN's deterministic backward pass keeps every score of a call, as if each sequence were as long
// as the longest. So a micro-batch is split into runs of sequences, and if need be by key/value
// head, until each call fits the workspace. Every new form of call takes a second to compile, so
// ragged sequences go in runs of a power of two, whose length is rounded up to one. A run is never
// filled up with empty sequences, which NVIDIA tests only from cuDNN 9.25 on.
#pragma once

#include <string>
#include <vector>

#include "base/share.h"
#include "device/cuda/cudnn_backward.h"
#include "kernels/attention.h"

namespace megalith {

/// Shorter sequences fit one tile of our own kernels, and are not worth a plan.
inline constexpr int64_t kMinCudnnLength = 64;

/// All that the route depends on.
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
};

AttentionProblem form_of(const AttentionOperands& operands);

/// Both kinds of kernel leave the same log sums, so without dropout the passes may differ.
struct CudnnRoute {
  bool has_forward = false;
  bool has_backward = false;
  std::string fallback;  ///< Why there is no backward pass, and the flag that would bring it.
  CudnnBackward backward = CudnnBackward::kAtomic;
  int64_t workspace_bytes = 0;  ///< Enough for any one call.
};

CudnnRoute route_attention(const Hardware& gpu, const AttentionProblem& form);

/// One call of cuDNN.
struct CudnnPart {
  Extent segments;
  Extent key_value_heads;
  int64_t query_length = 0;
  int64_t key_length = 0;
};

/// The same for both passes. The route has a forward pass.
std::vector<CudnnPart> split_attention(const Hardware& gpu, const AttentionOperands& operands,
                                       const CudnnRoute& route);

}  // namespace megalith
