// cuDNN's fused attention (FlashAttention), for packed sequences.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "base/integers.h"
#include "device/cuda/runtime.h"
#include "device/hardware.h"
#include "device/tensor.h"

namespace megalith {

/// The tensors are bf16 or fp16 [tokens, heads * head_size], and each of their rows starts on a
/// multiple of 16 bytes.
struct CudnnAttention {
  /// The first four have a row per query, and the others a row per key. A call with gradients is
  /// the backward pass, which reads the output and the log-sum-exp.
  enum Role { kQ, kOut, kOutGradient, kQGradient, kK, kV, kKGradient, kVGradient, kRoles };

  /// A call comes with an int32 table. For ragged sequences, a role's row holds the element offset
  /// of each sequence and the end of the last; the next two rows hold the lengths. The last two
  /// rows each hold one int64, for dropout.
  enum TableRow { kQueryLengths = kRoles, kKeyLengths, kSeed, kSeedOffset, kTableRows };

  int64_t sequences = 0;
  int64_t query_length = 0;
  int64_t key_length = 0;
  bool is_ragged = false;  ///< The two lengths are then only upper bounds.
  int64_t head_size = 0;
  float scale = 0;
  bool is_causal = false;  ///< The two lengths are then the same.
  int64_t window = 0;      ///< The keys that a causal query sees, with its own; 0 for all.
  /// The mask depends on the seed and on every size above, so both passes need the same.
  float dropout = 0;
  bool has_alibi = false;  ///< With the slopes of a model that has just the call's heads.
  /// In place of the log-sum-exps, the forward pass writes each softmax's largest score, and
  /// lse_size() floats later its denominator relative to that.
  bool splits_lse = false;
  CudnnBackward backward = CudnnBackward::kKeepsScores;
  std::array<Tensor, kRoles> tensors;

  int64_t heads() const { return tensors[kQ].columns() / head_size; }
  bool is_backward() const { return static_cast<bool>(tensors[kOutGradient]); }
  int64_t length_of(int role) const { return role < kK ? query_length : key_length; }
  int64_t lse_size() const { return round_up(sequences * heads() * query_length, 4); }
  int64_t table_stride() const { return round_up(sequences + 1, 4); }
};

struct CudnnPlan {
  int64_t workspace_bytes = 0;
  std::string refusal;  ///< Empty if cuDNN takes the call.
};

class Cudnn {
 public:
  virtual ~Cudnn() = default;

  /// Finds a plan for calls of this form, which takes a second the first time.
  virtual CudnnPlan prepare(const CudnnAttention& call) = 0;

  /// `lse` is [sequences, heads, query_length]. Before version 9.26 cuDNN accepts other
  /// strides, but some of its backward kernels ignore them.
  virtual void run(const CudnnAttention& call, float* lse, int32_t* table, void* workspace) = 0;
};

struct OpenedCudnn {
  std::unique_ptr<Cudnn> cudnn;  ///< None if the library cannot be used.
  std::string state;             ///< Its version, or what is wrong and what to change.
  int version = 0;               ///< As in Hardware.
};

/// `capability` is the GPU's, as in Hardware.
OpenedCudnn open_cudnn(cudaStream_t stream, int capability);

}  // namespace megalith
