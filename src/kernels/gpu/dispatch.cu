#include "kernels/dispatch.h"

#include "kernels/gpu/reduce.h"

namespace megalith {
namespace {

using namespace gpu;

constexpr int kAssignWarps = kMaxBlockThreads / kWarp;

/// A block takes one expert, and each of its warps a run of the choices, which it reads twice: to
/// count the expert's, and then to number them.
__global__ void __launch_bounds__(kMaxBlockThreads)
    assign_expert_rows(const int64_t* choices, int64_t size, int64_t rows_per_expert,
                       int64_t* row_map, int64_t* offsets) {
  MEGALITH_SHARED(int64_t[kAssignWarps], counts);
  const int64_t expert = block_in_grid();
  const int64_t length = round_up(divide_up(size, kAssignWarps), kWarp);
  const int64_t first = warp_in_block() * length;
  const int64_t end = smaller(size, first + length);
  int64_t of_earlier_experts = 0;
  int64_t own = 0;
  for (int64_t i = first + lane(); i < end; i += kWarp) {
    of_earlier_experts += choices[i] != kDropped && choices[i] < expert ? 1 : 0;
    own += choices[i] == expert ? 1 : 0;
  }
  own = reduce_lanes(own, Plus{});
  if (lane() == 0) counts[warp_in_block()] = own;
  of_earlier_experts = reduce_block(of_earlier_experts, Plus{});  // Also waits for all the counts.
  int64_t next = rows_per_expert > 0 ? expert * rows_per_expert : of_earlier_experts;
  for (int warp = 0; warp < warp_in_block(); ++warp) next += counts[warp];

  for (int64_t start = first; start < end; start += kWarp) {
    const int64_t i = start + lane();
    const int64_t chosen = i < end ? choices[i] : kDropped;
    if (i < end && chosen == kDropped && expert == 0) row_map[i] = kDropped;
    int64_t row_index = 0;
    for (unsigned lanes = __ballot_sync(kAllLanes, chosen == expert); lanes != 0; ++next) {
      if (lane() + 1 == __ffs(static_cast<int>(lanes))) row_index = next;
      lanes &= lanes - 1;
    }
    if (chosen == expert) row_map[i] = row_index;
  }

  if (offsets == nullptr || thread_in_block() != kMaxBlockThreads - 1) return;
  if (expert == 0) offsets[0] = 0;
  offsets[expert + 1] = rows_per_expert > 0 ? (expert + 1) * rows_per_expert : next;
}

template <class T>
void unpermute_tokens(GpuDevice& device, const UnpermuteTokens& kernel) {
  const auto rows = matrix<T>(kernel.rows);
  const auto row_map = matrix<int64_t>(kernel.row_map);
  const auto gates = matrix<float>(kernel.gates);
  const auto out = matrix<T>(kernel.out.tensor);
  const bool adds = kernel.out.adds();
  for_each_group(device, kernel.out.tensor.shape(), [=] __device__(int64_t token, int64_t column) {
    Group total = {};
    for (int64_t j = 0; j < row_map.columns; ++j) {
      const int64_t row_index = row_map.at(token, j);
      if (row_index == kDropped) continue;
      total = total + rows.load(row_index, column) * (gates ? gates.at(token, j) : 1.0F);
    }
    out.write(token, column, total, adds);
  });
}

template <class T>
void permute_tokens(GpuDevice& device, const PermuteTokens& kernel) {
  const auto x = matrix<T>(kernel.x);
  const auto rows = matrix<T>(kernel.rows);
  const auto combined = matrix<T>(kernel.combined);
  const auto* row_map = kernel.row_map.data<int64_t>();
  const auto* gates = kernel.gates.data<float>();
  auto* gate_gradient = kernel.gate_gradient.data<float>();
  const int64_t top_k = kernel.row_map.columns();
  for_each_warp(device, kernel.row_map.size(), [=] __device__(int64_t choice) {
    const int64_t row_index = row_map[choice];
    const float gate = gates != nullptr ? gates[choice] : 1.0F;
    float dot = 0;
    walk_row(row_index == kDropped ? 0 : x.columns, [&](int64_t column) {
      const Group values = x.load(choice / top_k, column);
      if (combined) dot += sum(values * combined.load(row_index, column));
      rows.store(row_index, column, values * gate);
    });
    if (gates == nullptr) return;
    dot = reduce_lanes(dot, Plus{});
    if (lane() == 0) gate_gradient[choice] = dot;
  });
}

}  // namespace

void AssignExpertRows::run(GpuDevice& device) const {
  launch_grid<assign_expert_rows>(device, {experts, kMaxBlockThreads}, choices.data<int64_t>(),
                                  choices.size(), rows_per_expert, row_map.data<int64_t>(),
                                  offsets.data<int64_t>());
}

void UnpermuteTokens::run(GpuDevice& device) const {
  with_type(out.tensor.type(), [&]<class T>(T) { unpermute_tokens<T>(device, *this); });
}

void PermuteTokens::run(GpuDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { permute_tokens<T>(device, *this); });
}

}  // namespace megalith
