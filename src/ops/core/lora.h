// LoRA: a linear layer's result gains scale · x · transpose(A) · transpose(B), where A and B are
// thin. These are the terms on one rank, which the linear ops add to their own before any
// collective.
//
// A layer that fuses several projections has a pair of A and B for each. Their As are stacked, so
// that one GEMM reads x, and each row of B belongs to the pair of its output.
//
// Nothing is kept for the backward pass but x. The GEMMs are never in FP8.
#pragma once

#include <vector>

#include "params/parameter.h"

namespace megalith {

struct LoraWeights {
  Parameter* a = nullptr;        ///< [pairs * rank, inputs]. Any further rows are another layer's.
  Parameter* b = nullptr;        ///< [outputs, rank]
  std::vector<int64_t> outputs;  ///< Of each pair in turn, on this rank.
  float scale = 1;

  int64_t rank() const { return b->spec().placement.global.columns; }
};

/// Adds LoRA's term to a layer's result, or does nothing without weights. It holds the values of A
/// and B, so postponed work can use it.
class LoraForward {
 public:
  LoraForward(Device& device, const LoraWeights* weights);

  void add_result(const Tensor& x, const Tensor& out) const;

 private:
  Device& device_;
  const LoraWeights* weights_;
  Tensor a_;
  Tensor b_;
};

/// LoRA's backward pass for one gradient of a layer's result. Without weights it does nothing.
class LoraBackward {
 public:
  LoraBackward(Device& device, const LoraWeights* weights, const Tensor& gradient);

  /// `x_gradient` has the input's rows from `first_row` on.
  void add_input_gradient(const Tensor& x_gradient, int64_t first_row = 0) const;

  /// This is never deferred, since it is little work and would keep x and the gradient alive.
  void add_weight_gradients(const Tensor& x) const;

 private:
  Device& device_;
  const LoraWeights* weights_;
  Tensor gradient_;
  Tensor hidden_gradient_;  // Of x · transpose(A).
};

}  // namespace megalith
