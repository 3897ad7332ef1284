// Runs attention in cuDNN, as kernels/cudnn_route.h decides.
#include <algorithm>

#include "device/cuda/cudnn.h"
#include "kernels/cudnn_route.h"
#include "kernels/gpu/grid.h"
#include "kernels/gpu/libraries.h"

namespace megalith {
namespace {

using namespace gpu;
using enum CudnnAttention::Role;
using enum CudnnAttention::TableRow;

/// cuDNN needs every row to start on a multiple of 16 bytes.
bool is_readable(const Tensor& tensor) {
  return !tensor || (is_vector_aligned(tensor.data()) && tensor.stride() % kGroup == 0);
}

Extent query_heads_of(const AttentionOperands& operands, const CudnnPart& part) {
  const int64_t group = operands.heads() / operands.key_value_heads();
  return {part.key_value_heads.first * group, part.key_value_heads.count * group};
}

CudnnAttention call_of(const AttentionBackward& pass, const CudnnRoute& route,
                       const CudnnPart& part) {
  const AttentionOperands& operands = pass.operands;
  const int64_t window = operands.mask.window;
  CudnnAttention call = {.sequences = part.segments.count,
                         .query_length = part.query_length,
                         .key_length = part.key_length,
                         .is_ragged = problem_of(operands).is_ragged,
                         .head_size = operands.head_size,
                         .scale = operands.scale,
                         .is_causal = operands.mask.is_causal,
                         .window = window < part.key_length ? window : 0,
                         .dropout = operands.dropout.probability,
                         .has_alibi = static_cast<bool>(operands.alibi),
                         .splits_lse = operands.largest_scores && !pass.out_gradient,
                         .backward = route.backward,
                         .tensors = {operands.q, operands.out, pass.out_gradient, pass.q_gradient,
                                     operands.k, operands.v, pass.k_gradient, pass.v_gradient}};
  for (int role = 0; role < kRoles; ++role) {
    Tensor& tensor = call.tensors[role];
    if (!tensor) continue;
    const auto& offsets =
        *(role < kK ? operands.query_segments : operands.key_segments).host_offsets;
    const Extent rows = Extent::between(offsets[part.segments.first], offsets[part.segments.end()]);
    const Extent heads = role < kK ? query_heads_of(operands, part) : part.key_value_heads;
    tensor = tensor.slice(
        {rows.first, heads.first * call.head_size, {rows.count, heads.count * call.head_size}});
  }
  return call;
}

struct Strides {
  int64_t of[kRoles];
};

/// The seed depends on the layer's random stream, and on the call's first query, head and key.
void write_table(CudaDevice& device, const AttentionOperands& operands, const CudnnPart& part,
                 const CudnnAttention& call, int32_t* table) {
  Strides strides = {};
  for (int role = 0; role < kRoles; ++role) strides.of[role] = call.tensors[role].stride();
  const int64_t* queries = operands.query_segments.offsets.data<int64_t>(part.segments.first);
  const int64_t* keys = operands.key_segments.offsets.data<int64_t>(part.segments.first);
  const auto origins = matrix<int64_t>(operands.dropout ? operands.dropout.origins : Tensor());
  const RandomStream stream = operands.dropout.stream;
  const uint64_t head = operands.dropout.first_head + query_heads_of(operands, part).first;
  const uint64_t key_position = operands.first_key_position;
  const uint64_t is_causal = operands.mask.is_causal;
  const Matrix<int32_t> out = {table, kTableRows, call.sequences + 1, call.table_stride()};
  for_each_thread(device, out.columns, [=] __device__(int64_t i) {
    const int64_t end = smaller(i + 1, out.columns - 1);
    for (int role = 0; role < kRoles; ++role) {
      const int64_t* offsets = role < kK ? queries : keys;
      out.at(role, i) = static_cast<int32_t>((offsets[i] - offsets[0]) * strides.of[role]);
    }
    out.at(kQueryLengths, i) = static_cast<int32_t>(queries[end] - queries[i]);
    out.at(kKeyLengths, i) = static_cast<int32_t>(keys[end] - keys[i]);
    if (i >= 2 || !origins) return;
    const uint64_t sample = origins.at(queries[0], 0);
    const uint64_t position = origins.at(queries[0], 1);
    const RandomBits seed =
        random_bits(stream, sample << 16 | head, position << 32 | key_position << 1 | is_causal);
    out.at(kSeed, i) = static_cast<int32_t>(seed.words[i] >> i);  // Low half first; not negative.
    out.at(kSeedOffset, i) = 0;
  });
}

/// Copies between our [tokens, heads] and cuDNN's [sequences, heads, length].
void exchange_lse(CudaDevice& device, const AttentionOperands& operands, const CudnnPart& part,
                  const CudnnAttention& call, float* theirs) {
  const Extent heads = query_heads_of(operands, part);
  const auto ours = matrix<float>(operands.lse).column_range(heads.first, heads.count);
  const int64_t* offsets = operands.query_segments.offsets.data<int64_t>(part.segments.first);
  const int64_t length = part.query_length;
  const bool to_cudnn = call.is_backward();
  const float* denominators = call.splits_lse ? theirs + call.lse_size() : nullptr;
  float* largest = call.splits_lse ? operands.largest_scores.data<float>(0, heads.first) : nullptr;
  for_each_thread(device, part.segments.count * heads.count * length, [=] __device__(int64_t i) {
    const int64_t sequence = i / length / ours.columns;
    const int64_t head = i / length % ours.columns;
    const int64_t token = offsets[sequence] + i % length;
    const bool exists = token < offsets[sequence + 1];
    if (to_cudnn) {
      theirs[i] = exists ? ours.at(token, head) : 0;
    } else if (exists && denominators != nullptr) {
      ours.at(token, head) = theirs[i] + logf(denominators[i]);
      float& so_far = largest[token * ours.stride + head];
      so_far = fmaxf(so_far, theirs[i]);
    } else if (exists) {
      ours.at(token, head) = theirs[i];
    }
  });
}

/// Plans every call of a pass. Returns cuDNN's reason to refuse one, or an empty string.
std::string refusal_of(CudaDevice& device, const AttentionBackward& pass, const CudnnRoute& route,
                       const std::vector<CudnnPart>& parts) {
  for (const CudnnPart& part : parts) {
    const CudnnAttention call = call_of(pass, route, part);
    if (!std::ranges::all_of(call.tensors, is_readable))
      return "its operands are not aligned to 16 bytes";
    CudnnPlan plan = device.cudnn()->prepare(call);
    if (!plan.refusal.empty()) return std::move(plan.refusal);
  }
  return {};
}

/// With dropout, a pass can use cuDNN only if the other pass does too. The forward pass has no
/// gradients yet, so both passes assume gradients with the layout of their tensors.
std::string refusal_of_either_pass(CudaDevice& device, const AttentionOperands& operands,
                                   const CudnnRoute& route, const std::vector<CudnnPart>& parts) {
  std::string forward = refusal_of(device, {operands}, route, parts);
  if (!forward.empty()) return forward;
  const AttentionBackward backward{operands, operands.out, operands.q, operands.k, operands.v};
  return refusal_of(device, backward, route, parts);
}

void run_parts(CudaDevice& device, const AttentionBackward& pass, const CudnnRoute& route,
               const std::vector<CudnnPart>& parts) {
  const AttentionOperands& operands = pass.operands;
  const auto bytes_of_words = [](int64_t words) { return round_up(4 * words, Arena::kAlignment); };
  for (const CudnnPart& part : parts) {
    const CudnnAttention call = call_of(pass, route, part);
    const int64_t lse_bytes = bytes_of_words((call.splits_lse ? 2 : 1) * call.lse_size());
    const int64_t own_bytes = lse_bytes + bytes_of_words(kTableRows * call.table_stride());
    auto* workspace = static_cast<std::byte*>(device.workspace(std::max(
        route.workspace_bytes, own_bytes + device.cudnn()->prepare(call).workspace_bytes)));
    auto* lse = reinterpret_cast<float*>(workspace);
    auto* table = reinterpret_cast<int32_t*>(workspace + lse_bytes);
    if (call.is_ragged || operands.dropout) write_table(device, operands, part, call, table);
    if (call.is_backward()) exchange_lse(device, operands, part, call, lse);
    device.cudnn()->run(call, lse, table, workspace + own_bytes);
    if (!call.is_backward()) exchange_lse(device, operands, part, call, lse);
  }
}

}  // namespace

std::string gpu::try_library_attention(GpuDevice& device, const AttentionBackward& pass) {
  CudaDevice& cuda = as_cuda(device);
  const AttentionOperands& operands = pass.operands;
  const CudnnRoute route = route_to_cudnn(cuda.hardware(), problem_of(operands));
  if (!(pass.out_gradient ? route.has_backward : route.has_forward)) return route.fallback;
  const std::vector<CudnnPart> parts = split_attention(cuda.hardware(), operands, route);
  if (operands.dropout) {
    std::string refusal = refusal_of_either_pass(cuda, operands, route, parts);
    if (!refusal.empty()) return refusal;
  }
  std::string refusal = refusal_of(cuda, pass, route, parts);
  if (refusal.empty()) {
    run_parts(cuda, pass, route, parts);
  } else if (operands.dropout) {
    fail_on_gpu("repeat attention's dropout (try --portable-dropout), as " + refusal);
  }
  return refusal;
}

}  // namespace megalith
