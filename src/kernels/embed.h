// Table look-ups. The ids are known to lie inside their tables.
#pragma once

#include "kernels/launch.h"

namespace megalith {

/// out[t] = table[ids[t]] + position_table[positions[t]]
struct Embed {
  Tensor ids;
  Tensor table;           ///< [vocabulary, hidden]
  Tensor positions;       ///< Needed only with a position table.
  Tensor position_table;  ///< Optional [positions, hidden].
  Tensor out;             ///< [tokens, hidden]

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
};

/// table_gradient[ids[t]] += out_gradient[t], for one table.
struct EmbedBackward {
  Tensor ids;
  Tensor out_gradient;
  Tensor table_gradient;

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
};

}  // namespace megalith
