// Where choices are counted, a block takes one expert and reads them all, which needs no atomics.
#include "kernels/route.h"

#include "kernels/cuda/reduce.h"
#include "kernels/route_tokens.h"

namespace megalith {
namespace {

using namespace gpu;

/// How many of the indices below `size` pass the test, for all the threads of a block.
template <class Test>
__device__ int64_t count_in_block(int64_t size, const Test& passes) {
  int64_t count = 0;
  for (int64_t i = thread_in_block(); i < size; i += kBlockThreads) count += passes(i) ? 1 : 0;
  return reduce_block(count, Plus{});
}

__global__ void count_choices(Matrix<int64_t> choices, double* counts, bool adds) {
  const int64_t expert = block_in_grid();
  const int64_t count = count_in_block(choices.rows * choices.columns, [&](int64_t i) {
    return choices.at(i / choices.columns, i % choices.columns) == expert;
  });
  if (thread_in_block() == 0)
    counts[expert] = (adds ? counts[expert] : 0) + static_cast<double>(count);
}

/// Finds a turn before which each expert has all that it has room for, a bit at a time.
__global__ void find_limits(const int64_t* choices, const uint64_t* turns, int64_t size,
                            int64_t capacity, uint64_t* limits) {
  const int64_t expert = block_in_grid();
  const auto count_before = [&](uint64_t turn) -> int64_t {
    return count_in_block(size, [&](int64_t i) { return choices[i] == expert && turns[i] < turn; });
  };
  constexpr uint64_t kEnd = uint64_t{1} << per_token::Turn::kBits;
  uint64_t limit = count_before(kEnd) <= capacity ? kEnd : 0;
  for (uint64_t bit = kEnd / 2; limit != kEnd && bit > 0; bit /= 2) {
    const int64_t count = count_before(limit | bit);
    if (count <= capacity) limit |= bit;
    if (count == capacity) break;
  }
  if (thread_in_block() == 0) limits[expert] = limit;
}

void drop_overflow(CudaDevice& device, const DropOverflow& kernel) {
  const int64_t size = kernel.choices.size();
  auto* choices = kernel.choices.data<int64_t>();
  auto* turns = static_cast<uint64_t*>(device.workspace(kernel.workspace_bytes()));
  uint64_t* limits = turns + size;
  const per_token::Turn turn(kernel);
  for_each_thread(device, size, [=] __device__(int64_t i) { turns[i] = turn(i); });
  launch_grid(device, {kernel.experts}, find_limits, choices, turns, size, kernel.capacity, limits);
  for_each_thread(device, size, [=] __device__(int64_t i) {
    if (choices[i] != kDropped && turns[i] >= limits[choices[i]]) choices[i] = kDropped;
  });
}

}  // namespace

void ChooseExperts::run(CudaDevice& device) const {
  for_each_thread(device, logits.rows(), per_token::Choose(*this));
}

void CountChoices::run(CudaDevice& device) const {
  launch_grid(device, {counts.tensor.size()}, count_choices, matrix<int64_t>(choices),
              counts.tensor.data<double>(), counts.adds());
}

void DropOverflow::run(CudaDevice& device) const { drop_overflow(device, *this); }

void WeighChoices::run(CudaDevice& device) const {
  for_each_thread(device, gates.rows(), per_token::Weigh(*this));
}

void RouteBackward::run(CudaDevice& device) const {
  for_each_thread(device, gate_gradient.rows(), per_token::Backward(*this));
}

}  // namespace megalith
