// Chooses between cuDNN and our own kernels, from the form of the operands alone.
#include "kernels/attention.h"

#include <algorithm>
#include <array>

#include "device/cuda/cudnn.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/tiled_attention.h"

namespace megalith {
namespace {

using namespace gpu;

/// Shorter sequences fit one of our tiles, and are not worth a plan.
constexpr int64_t kShortestForCudnn = 64;

/// cuDNN's repeatable backward pass may fill one part in this many of the card with scores. A share
/// of what is free would make the choice, and so the bits, differ from run to run.
constexpr int64_t kPartsOfCard = 16;

std::array<Tensor*, 8> tensors_of(CudnnAttention& call) {
  return {&call.q,          &call.k,          &call.v,         &call.out, &call.out_gradient,
          &call.q_gradient, &call.k_gradient, &call.v_gradient};
}

/// cuDNN reads whole vectors, and some of its kernels count elements in 32 bits.
bool suits_cudnn(const Tensor* tensor) {
  return !*tensor || (is_vector_aligned(tensor->data()) && tensor->stride() % kGroup == 0 &&
                      tensor->rows() * tensor->stride() <= INT32_MAX);
}

/// Dropout stays with us: cuDNN's mask would change with the batching.
bool suits_cudnn(const AttentionOperands& operands) {
  const Segments& segments = operands.query_segments;
  const auto is_regular = [&](const Segments& some) {
    return some.longest == segments.longest && some.count() * some.longest == operands.k.rows();
  };
  return operands.q.type() != DType::kF32 && !operands.dropout &&
         operands.head_size % kGroup == 0 && segments.longest >= kShortestForCudnn &&
         operands.q.rows() == operands.k.rows() && is_regular(segments) &&
         is_regular(operands.key_segments);
}

/// How many sequences cuDNN is given at once: a divisor, so that one plan serves. 0 if none fits.
int64_t sequences_at_once(const CudaDevice& device, const CudnnAttention& call) {
  if (!call.is_backward() || device.allows_fast_attention()) return call.sequences();
  const int64_t score_bytes = call.heads() * call.length * call.length * size_of(call.q.type());
  int64_t count = std::min(call.sequences(), device.capacity_bytes() / kPartsOfCard / score_bytes);
  while (count > 0 && call.sequences() % count != 0) --count;
  return count;
}

CudnnAttention rows_of(CudnnAttention call, int64_t first, int64_t count) {
  for (Tensor* tensor : tensors_of(call)) {
    if (*tensor) *tensor = tensor->row_range(first, count);
  }
  return call;
}

/// Copies between our [sequences * length, heads] and cuDNN's [sequences, heads, length].
void exchange_log_sums(CudaDevice& device, const Tensor& tensor, float* theirs, int64_t length,
                       bool to_cudnn) {
  const auto ours = matrix<float>(tensor);
  for_each_thread(device, tensor.size(), [=] __device__(int64_t i) {
    const int64_t sequence = i / length / ours.columns;
    float& own = ours.at(sequence * length + i % length, i / length % ours.columns);
    if (to_cudnn) {
      theirs[i] = own;
    } else {
      own = theirs[i];
    }
  });
}

/// Returns false, with nothing queued, if this is a case for our own kernels. Both kinds leave the
/// same log sums, so the two passes need not make the same choice.
bool try_cudnn(CudaDevice& device, const AttentionBackward& pass) {
  const AttentionOperands& operands = pass.operands;
  if (device.cudnn() == nullptr || !suits_cudnn(operands)) return false;
  CudnnAttention whole = {operands.query_segments.longest,
                          operands.head_size,
                          operands.q,
                          operands.k,
                          operands.v,
                          operands.out,
                          pass.out_gradient,
                          pass.q_gradient,
                          pass.k_gradient,
                          pass.v_gradient};
  for (const Tensor* tensor : tensors_of(whole)) {
    if (!suits_cudnn(tensor)) return false;
  }
  const int64_t rows = sequences_at_once(device, whole) * whole.length;
  if (rows == 0) return false;
  const std::optional<int64_t> needed = device.cudnn()->prepare(rows_of(whole, 0, rows));
  if (!needed) return false;

  const int64_t sums_bytes = round_up(operands.log_sums.bytes(), Arena::kAlignment);
  auto* workspace = static_cast<std::byte*>(device.workspace(sums_bytes + *needed));
  auto* theirs = reinterpret_cast<float*>(workspace);
  for (int64_t first = 0; first < whole.q.rows(); first += rows) {
    const Tensor ours = operands.log_sums.row_range(first, rows);
    if (whole.is_backward()) exchange_log_sums(device, ours, theirs, whole.length, true);
    device.cudnn()->run(rows_of(whole, first, rows), theirs, workspace + sums_bytes);
    if (!whole.is_backward()) exchange_log_sums(device, ours, theirs, whole.length, false);
  }
  return true;
}

}  // namespace

void Attention::run(CudaDevice& device) const {
  if (!try_cudnn(device, {operands})) attend_in_tiles(device, operands);
}

void AttentionBackward::run(CudaDevice& device) const {
  if (!try_cudnn(device, *this)) attend_backward_in_tiles(device, *this);
}

}  // namespace megalith
