// How cuDNN's backward pass of attention sums the queries' gradient over the tiles of keys.
#pragma once

namespace megalith {

enum class CudnnBackward {
  kKeepsScores,  ///< Deterministic, with every score's gradient in the workspace.
  kOrdered,      ///< Deterministic and slower, in linear memory. Hopper, from cuDNN 9.25 on.
  kAtomic,       ///< The fastest, in linear memory. Its bits differ from run to run.
};

}  // namespace megalith
