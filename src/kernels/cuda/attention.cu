// Chooses between cuDNN and our own kernels, from the form of the operands alone.
#include "kernels/attention.h"

#include <algorithm>

#include "device/cuda/cudnn.h"
#include "device/cuda/workspaces.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/tiled_attention.h"

namespace megalith {
namespace {

using namespace gpu;
using enum CudnnAttention::Role;
using enum CudnnAttention::TableRow;

/// Shorter sequences fit one of our tiles, and are not worth a plan.
constexpr int64_t kShortestForCudnn = 64;

/// The bound on ragged lengths is rounded up to this, so that a run needs few plans.
constexpr int64_t kLengthStep = 128;

/// cuDNN reads whole vectors, and some of its kernels count elements in 32 bits.
bool is_readable(const Tensor& tensor) {
  return !tensor || (is_vector_aligned(tensor.data()) && tensor.stride() % kGroup == 0 &&
                     tensor.rows() * tensor.stride() <= INT32_MAX);
}

bool is_ragged(const AttentionOperands& operands) {
  const int64_t count = operands.query_segments.count();
  return count * operands.query_segments.longest != operands.q.rows() ||
         count * operands.key_segments.longest != operands.k.rows();
}

/// Dropout stays with us: cuDNN's mask would change with the batching. So does a bias, which it
/// takes only for every pair of places; and so do causal documents, of which each micro-batch has
/// another number, and would need another plan.
bool suits_cudnn(const AttentionOperands& operands) {
  if (operands.sight.is_causal && (is_ragged(operands) || operands.q.rows() != operands.k.rows()))
    return false;
  return operands.q.type() != DType::kF32 && !operands.dropout && !operands.distance_bias &&
         operands.head_size % kGroup == 0 &&
         std::min(operands.query_segments.longest, operands.key_segments.longest) >=
             kShortestForCudnn;
}

CudnnAttention call_of(const AttentionBackward& pass) {
  const AttentionOperands& operands = pass.operands;
  const int64_t step = is_ragged(operands) ? kLengthStep : 1;
  const int64_t window = operands.sight.window;
  return {.sequences = operands.query_segments.count(),
          .query_length = round_up(operands.query_segments.longest, step),
          .key_length = round_up(operands.key_segments.longest, step),
          .is_ragged = is_ragged(operands),
          .head_size = operands.head_size,
          .scale = operands.scale,
          .is_causal = operands.sight.is_causal,
          .window = window < operands.key_segments.longest ? window : 0,
          .tensors = {operands.q, operands.out, pass.out_gradient, pass.q_gradient, operands.k,
                      operands.v, pass.k_gradient, pass.v_gradient}};
}

/// How many sequences cuDNN is given at once: a divisor, so that one plan serves. 0 if none fits.
/// Ragged ones go together or not at all, as only the device knows where they start.
int64_t sequences_at_once(const CudaDevice& device, const CudnnAttention& call) {
  if (!call.is_backward() || device.allows_fast_attention()) return call.sequences;
  const int64_t score_bytes =
      call.heads() * call.query_length * call.key_length * size_of(call.tensors[kQ].type());
  int64_t count =
      std::min(call.sequences, most_cudnn_score_bytes(device.capacity_bytes()) / score_bytes);
  if (call.is_ragged && count < call.sequences) return 0;
  while (count > 0 && call.sequences % count != 0) --count;
  return count;
}

CudnnAttention part_of(CudnnAttention call, int64_t first, int64_t count) {
  if (count == call.sequences) return call;
  call.sequences = count;
  for (int role = 0; role < kRoles; ++role) {
    Tensor& tensor = call.tensors[role];
    if (tensor)
      tensor = tensor.row_range(first * call.length_of(role), count * call.length_of(role));
  }
  return call;
}

struct Strides {
  int64_t of[kRoles];
};

void write_table(CudaDevice& device, const AttentionOperands& operands, const CudnnAttention& call,
                 int32_t* table) {
  Strides strides = {};
  for (int role = 0; role < kRoles; ++role) strides.of[role] = call.tensors[role].stride();
  const int64_t* queries = operands.query_segments.offsets.data<int64_t>();
  const int64_t* keys = operands.key_segments.offsets.data<int64_t>();
  const Matrix<int32_t> out = {table, kTableRows, call.sequences + 1, call.table_stride()};
  for_each_thread(device, out.columns, [=] __device__(int64_t i) {
    for (int role = 0; role < kRoles; ++role) {
      out.at(role, i) = static_cast<int32_t>((role < kK ? queries : keys)[i] * strides.of[role]);
    }
    if (i + 1 == out.columns) return;
    out.at(kQueryLengths, i) = static_cast<int32_t>(queries[i + 1] - queries[i]);
    out.at(kKeyLengths, i) = static_cast<int32_t>(keys[i + 1] - keys[i]);
  });
}

/// Copies between our [tokens, heads] and cuDNN's [sequences, heads, length], for the sequences of
/// a call, from the segment `first` on.
void exchange_log_sums(CudaDevice& device, const AttentionOperands& operands,
                       const CudnnAttention& call, int64_t first, float* theirs) {
  const auto ours = matrix<float>(operands.log_sums);
  const int64_t* offsets = operands.query_segments.offsets.data<int64_t>(first);
  const int64_t length = call.query_length;
  const bool to_cudnn = call.is_backward();
  for_each_thread(device, call.sequences * ours.columns * length, [=] __device__(int64_t i) {
    const int64_t sequence = i / length / ours.columns;
    const int64_t head = i / length % ours.columns;
    const int64_t token = offsets[sequence] + i % length;
    const bool exists = token < offsets[sequence + 1];
    if (to_cudnn) {
      theirs[i] = exists ? ours.at(token, head) : 0;
    } else if (exists) {
      ours.at(token, head) = theirs[i];
    }
  });
}

/// Returns false, with nothing queued, if this is a case for our own kernels. Both kinds leave the
/// same log sums, so the two passes need not make the same choice.
bool try_cudnn(CudaDevice& device, const AttentionBackward& pass) {
  const AttentionOperands& operands = pass.operands;
  if (device.cudnn() == nullptr || !suits_cudnn(operands)) return false;
  const CudnnAttention whole = call_of(pass);
  if (!std::ranges::all_of(whole.tensors, is_readable)) return false;
  const int64_t count = sequences_at_once(device, whole);
  if (count == 0) return false;
  const std::optional<int64_t> needed = device.cudnn()->prepare(part_of(whole, 0, count));
  if (!needed) return false;

  const auto bytes_of_words = [](int64_t words) { return round_up(4 * words, Arena::kAlignment); };
  const int64_t sums_bytes = bytes_of_words(count * whole.heads() * whole.query_length);
  const int64_t own_bytes = sums_bytes + bytes_of_words(kTableRows * whole.table_stride());
  auto* workspace = static_cast<std::byte*>(device.workspace(own_bytes + *needed));
  auto* sums = reinterpret_cast<float*>(workspace);
  auto* table = reinterpret_cast<int32_t*>(workspace + sums_bytes);
  if (whole.is_ragged) write_table(device, operands, whole, table);
  for (int64_t first = 0; first < whole.sequences; first += count) {
    const CudnnAttention part = part_of(whole, first, count);
    if (part.is_backward()) exchange_log_sums(device, operands, part, first, sums);
    device.cudnn()->run(part, sums, table, workspace + own_bytes);
    if (!part.is_backward()) exchange_log_sums(device, operands, part, first, sums);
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
