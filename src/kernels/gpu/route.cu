// To count choices without atomics, each expert has one block of the largest size, which reads all
// of them.
#include "kernels/route.h"

#include "kernels/gpu/reduce.h"
#include "kernels/route_tokens.h"

namespace megalith {
namespace {

using namespace gpu;

/// Combines `term(i)` for all the indices below `size`, for all the threads of a block.
template <class Term, class Operation>
__device__ auto reduce_terms(int64_t size, Operation combine, const Term& term) {
  decltype(term(0)) total = 0;
#pragma unroll 4
  for (int64_t i = thread_in_block(); i < size; i += kMaxBlockThreads)
    total = combine(total, term(i));
  return reduce_block(total, combine);
}

struct BitwiseOr {
  __device__ uint64_t operator()(uint64_t a, uint64_t b) const { return a | b; }
};

__global__ void __launch_bounds__(kMaxBlockThreads)
    count_tokens(Matrix<int64_t> choices, double* counts, bool adds) {
  const int64_t expert = block_in_grid();
  const int64_t count = reduce_terms(choices.rows, Plus{}, [&](int64_t token) {
    int64_t own = 0;
    for (int64_t j = 0; j < choices.columns; ++j) own += choices.at(token, j) == expert ? 1 : 0;
    return own;
  });
  if (thread_in_block() == 0)
    counts[expert] = (adds ? counts[expert] : 0) + static_cast<double>(count);
}

/// Finds, one bit at a time, a limit below which each expert has exactly `capacity` keys. The first
/// key over capacity would do, so bits that are set in none of its keys are skipped.
__global__ void __launch_bounds__(kMaxBlockThreads)
    find_limits(const int64_t* choices, const uint64_t* keys, int64_t size, int64_t capacity,
                uint64_t* limits) {
  const int64_t expert = block_in_grid();
  const auto count_before = [&](uint64_t limit) {
    return reduce_terms(size, Plus{}, [&](int64_t i) -> int64_t {
      const uint64_t key = keys[i];
      return choices[i] == expert && key < limit ? 1 : 0;
    });
  };
  constexpr uint64_t kEnd = uint64_t{1} << per_token::DropKey::kBits;
  if (count_before(kEnd) <= capacity) {
    if (thread_in_block() == 0) limits[expert] = kEnd;
    return;
  }
  const uint64_t used_bits = reduce_terms(
      size, BitwiseOr{}, [&](int64_t i) -> uint64_t { return choices[i] == expert ? keys[i] : 0; });
  uint64_t limit = 0;
  for (uint64_t bit = kEnd / 2; bit > 0; bit /= 2) {
    if ((used_bits & bit) == 0) continue;
    const int64_t count = count_before(limit | bit);
    if (count <= capacity) limit |= bit;
    if (count == capacity) break;
  }
  if (thread_in_block() == 0) limits[expert] = limit;
}

void drop_over_capacity(GpuDevice& device, const DropOverCapacity& kernel) {
  const int64_t size = kernel.choices.size();
  auto* choices = kernel.choices.data<int64_t>();
  auto* keys = static_cast<uint64_t*>(device.workspace(kernel.workspace_bytes()));
  uint64_t* limits = keys + size;
  const per_token::DropKey key_of(kernel);
  for_each_thread(device, size, [=] __device__(int64_t i) { keys[i] = key_of(i); });
  launch_grid<find_limits>(device, {kernel.experts, kMaxBlockThreads}, choices, keys, size,
                           kernel.capacity, limits);
  for_each_thread(device, size, [=] __device__(int64_t i) {
    if (choices[i] != kDropped && keys[i] >= limits[choices[i]]) choices[i] = kDropped;
  });
}

}  // namespace

void RouterTopK::run(GpuDevice& device) const {
  for_each_thread(device, logits.rows(), per_token::TopK(*this));
}

void RouterZLoss::run(GpuDevice& device) const {
  for_each_thread(device, logits.rows(), per_token::ZLoss(*this));
}

void CountTokensPerExpert::run(GpuDevice& device) const {
  launch_grid<count_tokens>(device, {counts.tensor.size(), kMaxBlockThreads},
                            matrix<int64_t>(choices), counts.tensor.data<double>(), counts.adds());
}

void DropOverCapacity::run(GpuDevice& device) const { drop_over_capacity(device, *this); }

void RouterGates::run(GpuDevice& device) const {
  for_each_thread(device, gates.rows(), per_token::GatesForward(*this));
}

void RouterBackward::run(GpuDevice& device) const {
  for_each_thread(device, gate_gradient.rows(), per_token::GatesBackward(*this));
}

}  // namespace megalith
