// Takes the place of src/device/cuda/cudnn.cpp, with the CPU's kernels behind the same contract.
#include "device/cuda/cudnn.h"

#include <cmath>
#include <cstring>

#include "device/cpu/cpu_device.h"
#include "faults.h"
#include "kernels/attention.h"
#include "kernels/copy.h"
#include "machine.h"

namespace megalith {
namespace {

using enum CudnnAttention::Role;
using enum CudnnAttention::TableRow;

class EmulatedCudnn final : public Cudnn {
 public:
  explicit EmulatedCudnn(cudaStream_t stream) : stream_(stream) {}

  CudnnPlan prepare(const CudnnAttention& call) override {
    if (call.is_backward() && call.head_size > emulation::machine().widest_cudnn_backward)
      return {.refusal = "the emulated cuDNN refuses such heads"};
    return {kWorkspaceBytes};
  }

  void run(const CudnnAttention& call, float* lse, int32_t* table, void* workspace) override {
    emulation::machine().cudnn_batches.push_back(call.sequences);
    // The queue must not keep the tensors alive, so the work is done at once.
    cudaStreamSynchronize(stream_);
    std::fill_n(static_cast<unsigned char*>(workspace), kWorkspaceBytes, 0xff);
    for (int64_t i = 0; i < call.sequences; ++i) {
      const Tensors tensors = sequence_of(call, table, i);
      attend(call, tensors, mask_of(call, table, i, tensors[kQ].rows()),
             lse + i * call.heads() * call.query_length);
    }
  }

 private:
  using Tensors = std::array<Tensor, kRoles>;

  static constexpr int64_t kWorkspaceBytes = 1000;

  static Tensors sequence_of(const CudnnAttention& call, const int32_t* table, int64_t i) {
    const auto entry = [&](int row) { return table[row * call.table_stride() + i]; };
    Tensors tensors = call.tensors;
    for (int role = 0; role < kRoles; ++role) {
      Tensor& tensor = tensors[role];
      if (!tensor) continue;
      const int64_t length = call.length_of(role);
      tensor = call.is_ragged ? tensor.row_range(entry(role) / tensor.stride(),
                                                 entry(role < kK ? kQueryLengths : kKeyLengths))
                              : tensor.row_range(i * length, length);
    }
    return tensors;
  }

  /// Like cuDNN's, it changes with the seed and with each size of the call.
  DropoutMask mask_of(const CudnnAttention& call, const int32_t* table, int64_t i,
                      int64_t queries) {
    if (call.dropout == 0) return {};
    RandomStream stream;
    std::memcpy(&stream.key, table + kSeed * call.table_stride(), sizeof stream.key);
    for (const int64_t size : {call.sequences, call.heads(), call.query_length, call.key_length})
      stream.key = 31 * stream.key + size;
    std::vector<int64_t> origins;
    for (int64_t position = 0; position < queries; ++position)
      origins.insert(origins.end(), {i, position});
    return {call.dropout, stream, cpu_.indices(origins, 2)};
  }

  /// The CPU's kernels take these two without a stride.
  Tensor packed(const Tensor& tensor) {
    Tensor copy = cpu_.empty_like(tensor);
    launch(cpu_, Copy{tensor, {copy}});
    return copy;
  }

  Segments whole(const Tensor& tensor) { return Segments::upload(cpu_, {0, tensor.rows()}); }

  void attend(const CudnnAttention& call, const Tensors& tensors, const DropoutMask& dropout,
              float* lse) {
    const Tensor ours = cpu_.empty(DType::kF32, {tensors[kQ].rows(), call.heads()});
    const Tensor largest = cpu_.empty_like(ours);
    launch(cpu_, Fill{largest, -INFINITY});
    const int64_t window = call.window + (call.window > 0 && emulation::has_fault("window"));
    const float scale = call.scale * (call.is_backward() ? emulation::fault_factor("backward") : 1);
    const AttentionOperands operands = {.q = tensors[kQ],
                                        .k = tensors[kK],
                                        .v = tensors[kV],
                                        .head_size = call.head_size,
                                        .mask = {call.is_causal, window},
                                        .scale = scale,
                                        .query_segments = whole(tensors[kQ]),
                                        .key_segments = whole(tensors[kK]),
                                        .dropout = dropout,
                                        .out = packed(tensors[kOut]),
                                        .lse = ours,
                                        .alibi = {call.has_alibi ? call.heads() : 0},
                                        .largest_scores = largest};
    const auto for_each_sum = [&](const auto& body) {
      for (int64_t head = 0; head < call.heads(); ++head) {
        for (int64_t token = 0; token < ours.rows(); ++token) {
          body(*ours.data<float>(token, head), *largest.data<float>(token, head),
               lse + head * call.query_length + token);
        }
      }
    };
    if (call.is_backward()) {
      for_each_sum([](float& own, float /*top*/, const float* theirs) { own = *theirs; });
      launch(cpu_, AttentionBackward{operands, packed(tensors[kOutGradient]), tensors[kQGradient],
                                     tensors[kKGradient], tensors[kVGradient]});
    } else {
      launch(cpu_, Attention{operands});
      launch(cpu_, Copy{operands.out, {tensors[kOut]}});
      for_each_sum([&](float own, float top, float* theirs) {
        *theirs = call.splits_lse ? top : own;
        if (call.splits_lse) theirs[call.lse_size()] = std::exp(own - top);
      });
    }
  }

  cudaStream_t stream_;
  CpuDevice cpu_{1};
};

}  // namespace

OpenedCudnn open_cudnn(cudaStream_t stream, int /*capability*/) {
  if (!emulation::machine().has_cudnn) return {.state = "cuDNN is missing"};
  return {std::make_unique<EmulatedCudnn>(stream), "emulated cuDNN", 91900};
}

}  // namespace megalith
