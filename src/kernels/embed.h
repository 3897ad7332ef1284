// Embedding look-ups. A table may be one rank's rows of a vocabulary-parallel table, possibly none.
// Row 0 belongs to `first_id`; ids outside the table give zeros and get no gradient.
#pragma once

#include "kernels/launch.h"

namespace megalith {

/// out[t] = table[ids[t] - first_id] + position_table[positions[t]]
struct Embed {
  Tensor ids;
  Tensor table;           ///< [vocabulary, hidden]
  Tensor positions;       ///< Needed only with a position table.
  Tensor position_table;  ///< Optional [positions, hidden], which holds every position.
  Tensor out;             ///< [tokens, hidden]
  int64_t first_id = 0;

  MEGALITH_KERNEL;
};

/// table_gradient[ids[t] - first_id] += out_gradient[t], for one table.
struct EmbedBackward {
  /// The most terms that one thread of a GPU adds.
  static constexpr int64_t kGpuChunk = 32;

  Tensor ids;
  Tensor out_gradient;
  Tensor table_gradient;
  int64_t first_id = 0;

  int64_t gpu_workspace_bytes() const;

  MEGALITH_KERNEL;
};

}  // namespace megalith
