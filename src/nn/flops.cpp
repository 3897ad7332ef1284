#include "nn/flops.h"

#include <algorithm>

namespace megalith {
namespace {

const PackedTokens& tokens_of(const HostBatch& batch, Rows rows) {
  return rows == Rows::kSourceTokens ? batch.source : batch;
}

int64_t count_rows(const HostBatch& batch, Rows rows) {
  if (rows == Rows::kTargets) return batch.targets;
  return rows == Rows::kSamples ? batch.samples : std::ssize(tokens_of(batch, rows).tokens);
}

double count_pairs(const PackedTokens& queries, const PackedTokens& keys,
                   const AttentionMask& mask) {
  double pairs = 0;
  for (size_t i = 1; i < keys.offsets.size(); ++i) {
    const auto rows = static_cast<double>(queries.offsets[i] - queries.offsets[i - 1]);
    const auto columns = static_cast<double>(keys.offsets[i] - keys.offsets[i - 1]);
    const double seen = mask.window > 0 ? std::min<double>(columns, mask.window) : columns;
    pairs += rows * seen - (mask.is_causal ? seen * (seen - 1) / 2 : 0);
  }
  return pairs;
}

}  // namespace

ForwardFlops FlopCounter::count(std::span<const HostBatch> micro_batches) const {
  constexpr double ForwardFlops::* kTotals[] = {&ForwardFlops::projections, &ForwardFlops::mlps,
                                                &ForwardFlops::heads, &ForwardFlops::attention};
  ForwardFlops flops;
  for (const HostBatch& batch : micro_batches) {
    for (const auto& [key, per_row] : gemms_) {
      const auto [kind, rows] = key;
      flops.*kTotals[static_cast<int>(kind)] +=
          per_row * static_cast<double>(count_rows(batch, rows));
    }
    for (const auto& [key, per_pair] : attention_) {
      const auto [queries, keys, is_causal, window] = key;
      flops.attention += per_pair * count_pairs(tokens_of(batch, queries), tokens_of(batch, keys),
                                                {is_causal, window});
    }
  }
  return flops;
}

double FlopCounter::count_frozen(std::span<const HostBatch> micro_batches) const {
  double flops = 0;
  for (const HostBatch& batch : micro_batches) {
    for (const auto& [rows, per_row] : frozen_gemms_)
      flops += per_row * static_cast<double>(count_rows(batch, rows));
  }
  return flops;
}

}  // namespace megalith
