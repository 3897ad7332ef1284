// Rotary position embeddings (RoPE).
#pragma once

#include "kernels/launch.h"

namespace megalith {

/// Rotates channels j and j + pairs of every head, in place:
/// (u, v) -> (u cos - v sin, v cos + u sin). Channels from 2 * pairs on are unchanged.
struct ApplyRope {
  Tensor x;  ///< [tokens, heads * head_size]; may have a stride.
  int64_t head_size = 0;
  Tensor positions;
  Tensor table;          ///< fp32 [positions, 2 * pairs]: a position's cosines, then its sines.
  bool inverse = false;  ///< Rotates the other way, which is also the backward pass.

  MEGALITH_KERNEL;
};

}  // namespace megalith
