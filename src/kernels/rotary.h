// Rotary position embeddings.
#pragma once

#include "kernels/launch.h"

namespace megalith {

/// Turns channel j of every head with channel j + pairs, in place:
/// (u, v) -> (u cos - v sin, v cos + u sin). Channels from 2 * pairs on stay as they are.
struct ApplyRope {
  Tensor x;  ///< [tokens, heads * head_size]; may have a stride.
  int64_t head_size = 0;
  Tensor positions;
  Tensor table;          ///< fp32 [positions, 2 * pairs]: a position's cosines, then its sines.
  bool inverse = false;  ///< Turns the other way, which is also the backward pass.

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

}  // namespace megalith
