// Takes the place of src/device/cuda/cudnn.cpp, with the CPU's kernels behind the same contract.
#include "device/cuda/cudnn.h"

#include "device/cpu/cpu_device.h"
#include "kernels/attention.h"
#include "machine.h"

namespace megalith {
namespace {

class EmulatedCudnn final : public Cudnn {
 public:
  explicit EmulatedCudnn(cudaStream_t stream) : stream_(stream) {}

  /// Takes wider heads forwards than backwards, as on Ampere.
  std::optional<int64_t> prepare(const CudnnAttention& call) override {
    if (call.head_size > (call.is_backward() ? 128 : 256)) return std::nullopt;
    return kWorkspaceBytes;
  }

  void run(const CudnnAttention& call, float* log_sums, void* workspace) override {
    emulation::machine().cudnn_batches.push_back(call.sequences());
    // The queue must not keep the tensors alive, so the work is done at once.
    cudaStreamSynchronize(stream_);
    std::fill_n(static_cast<unsigned char*>(workspace), kWorkspaceBytes, 0xff);
    const AttentionOperands operands = operands_of(call);
    const auto for_each_sum = [&](const auto& body) {
      float* theirs = log_sums;
      for (int64_t first = 0; first < call.q.rows(); first += call.length) {
        for (int64_t head = 0; head < call.heads(); ++head) {
          for (int64_t token = first; token < first + call.length; ++token) {
            body(*operands.log_sums.data<float>(token, head), *theirs++);
          }
        }
      }
    };
    if (call.is_backward()) {
      for_each_sum([](float& ours, float theirs) { ours = theirs; });
      launch(cpu_, AttentionBackward{operands, call.out_gradient, call.q_gradient, call.k_gradient,
                                     call.v_gradient});
    } else {
      launch(cpu_, Attention{operands});
      for_each_sum([](float ours, float& theirs) { theirs = ours; });
    }
  }

 private:
  static constexpr int64_t kWorkspaceBytes = 1000;

  AttentionOperands operands_of(const CudnnAttention& call) {
    std::vector<int64_t> offsets;
    for (int64_t i = 0; i <= call.sequences(); ++i) offsets.push_back(i * call.length);
    const Segments segments = {cpu_.indices(offsets), call.length};
    const Tensor log_sums = cpu_.empty(DType::kF32, {call.q.rows(), call.heads()});
    return {call.q,   call.k, call.v, call.head_size, {},      0, segments,
            segments, {},     {},     call.out,       log_sums};
  }

  cudaStream_t stream_;
  CpuDevice cpu_{1};
};

}  // namespace

OpenedCudnn open_cudnn(cudaStream_t stream, bool /*repeatable*/) {
  if (!emulation::machine().has_cudnn) return {.state = "cuDNN is missing"};
  return {std::make_unique<EmulatedCudnn>(stream), "emulated cuDNN"};
}

}  // namespace megalith
