// Decides whether attention on an Intel GPU runs in oneDNN, and how it is split into calls. The
// decision depends only on sizes, so it is the same in `plan` and on the GPU.
//
// oneDNN's graphs for training keep a call's scores in memory. So a micro-batch is split by
// sequences and by key/value heads, into equal calls that fit the workspace.
#pragma once

#include <string>

#include "kernels/attention_problem.h"

namespace megalith {

struct OnednnRoute {
  std::string fallback;   ///< Why neither pass can use oneDNN, and what to change.
  int64_t sequences = 0;  ///< These two are of one call.
  int64_t key_value_heads = 0;
  int64_t workspace_bytes = 0;  ///< For either pass.
};

OnednnRoute route_to_onednn(const Hardware& gpu, const AttentionProblem& problem);

}  // namespace megalith
