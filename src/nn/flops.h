// Counts the FLOPs that a model needs, whatever the layout: without recomputation, padding or
// masked scores, with the head only where there is a target, and each token only in the experts
// that it chooses. Modules add their costs as they are built.
#pragma once

#include <map>
#include <span>
#include <tuple>

#include "base/step_costs.h"
#include "data/batch.h"
#include "kernels/attention.h"

namespace megalith {

/// What a module runs on.
enum class Rows { kTokens, kSourceTokens, kTargets, kSamples };

/// The fields of ForwardFlops under which a GEMM can be counted.
enum class GemmKind { kProjection, kMlp, kHead, kRecurrence };

class FlopCounter {
 public:
  void add_gemm(GemmKind kind, Rows rows, double flops_per_row, bool is_frozen) {
    gemms_[{kind, rows}] += flops_per_row;
    if (is_frozen) frozen_gemms_[rows] += flops_per_row;
  }

  /// Each pair is a query and a key that it sees.
  void add_attention(Rows queries, Rows keys, const AttentionMask& mask, double flops_per_pair) {
    attention_[{queries, keys, mask.is_causal, mask.window}] += flops_per_pair;
  }

  ForwardFlops count(std::span<const HostBatch> micro_batches) const;

  /// The part of count() whose weights are frozen.
  double count_frozen(std::span<const HostBatch> micro_batches) const;

 private:
  std::map<std::pair<GemmKind, Rows>, double> gemms_;
  std::map<Rows, double> frozen_gemms_;
  std::map<std::tuple<Rows, Rows, bool, int64_t>, double> attention_;
};

}  // namespace megalith
