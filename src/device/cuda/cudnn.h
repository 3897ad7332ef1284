// Causal attention through cuDNN, for sequences of one length that lie one after the other.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "device/cuda/runtime.h"
#include "device/tensor.h"

namespace megalith {

/// The tensors are bf16 or fp16 [sequences * length, heads * head_size], and each of their rows
/// starts on a multiple of 16 bytes.
struct CudnnAttention {
  int64_t length = 0;
  int64_t head_size = 0;
  Tensor q, k, v, out;
  /// With these it is the backward pass, which reads `out` and the log sums.
  Tensor out_gradient, q_gradient, k_gradient, v_gradient;

  int64_t sequences() const { return q.rows() / length; }
  int64_t heads() const { return q.columns() / head_size; }
  bool is_backward() const { return static_cast<bool>(out_gradient); }
};

class Cudnn {
 public:
  virtual ~Cudnn() = default;

  /// Finds a plan for calls of this form, which takes a second the first time. Returns the bytes
  /// of workspace that it needs, or nothing if cuDNN refuses the form.
  virtual std::optional<int64_t> prepare(const CudnnAttention& call) = 0;

  /// `log_sums` is [sequences, heads, length]. Before version 9.26 cuDNN accepts other strides, but
  /// some of its backward kernels ignore them.
  virtual void run(const CudnnAttention& call, float* log_sums, void* workspace) = 0;
};

struct OpenedCudnn {
  std::unique_ptr<Cudnn> cudnn;  ///< None if the library cannot be used.
  std::string state;             ///< Its version, or what is wrong and what to change.
};

/// A `repeatable` backward pass always gives the same bits, and keeps every score in its workspace.
OpenedCudnn open_cudnn(cudaStream_t stream, bool repeatable);

}  // namespace megalith
