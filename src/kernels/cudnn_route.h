// Decides whether attention runs in cuDNN, and how it is split into calls. The decision depends
// only on sizes, so it is the same in `plan` and on the GPU, in both passes, and after a resume.
//
// cuDNN's deterministic backward pass stores every score of a call, as if each sequence were as
// long as the longest. So a micro-batch is split by sequences, and if necessary by key/value heads,
// until each call fits the workspace. Each new shape of call takes a second to compile, so ragged
// calls use powers of two for both the number of sequences and their length. Calls are never padded
// with empty sequences, which NVIDIA tests only from cuDNN 9.25 on.
#pragma once

#include <string>
#include <vector>

#include "base/share.h"
#include "kernels/attention_problem.h"

namespace megalith {

/// cuDNN and our kernels write the same log-sum-exp, so without dropout each pass can use either.
struct CudnnRoute {
  bool has_forward = false;
  bool has_backward = false;
  std::string fallback;  ///< Why cuDNN cannot run the backward pass, and what to change.
  CudnnBackward backward = CudnnBackward::kAtomic;
  int64_t workspace_bytes = 0;  ///< Enough for any one call.
};

CudnnRoute route_to_cudnn(const Hardware& gpu, const AttentionProblem& problem);

/// One call of cuDNN.
struct CudnnPart {
  Extent segments;
  Extent key_value_heads;
  int64_t query_length = 0;
  int64_t key_length = 0;
};

/// The split is the same for both passes. Requires `route.has_forward`.
std::vector<CudnnPart> split_attention(const Hardware& gpu, const AttentionOperands& operands,
                                       const CudnnRoute& route);

}  // namespace megalith
