// Between tokens and rows that are sorted by expert. `places` is int64 [tokens, top_k]: the row of
// each choice, or kDropped. No two choices have the same row, and there may be no rows at all.
#pragma once

#include "kernels/route.h"

namespace megalith {

/// Gives the experts their rows in turn, and each one's to its tokens in their order.
struct AssignExpertRows {
  Tensor choices;
  int64_t experts = 0;
  int64_t rows_per_expert =
      0;  ///< At least any expert's count; or 0 for just as many as each needs.
  Tensor row_map;
  Tensor offsets;  ///< Optional int64 [experts + 1, 1]: each expert's first row, and the end.

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

/// out[t] = Σ gates[t, j] * rows[places[t, j]], in the order of the choices.
struct UnpermuteTokens {
  Tensor rows;
  Tensor row_map;
  Tensor gates;     ///< Optional fp32 [tokens, top_k]; without them, all are 1.
  Destination out;  ///< [tokens, features]

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

/// rows[places[t, j]] = gates[t, j] * x[t]; other rows are left alone. This is UnpermuteTokens'
/// backward pass, as that is this one's.
struct PermuteTokens {
  Tensor x;
  Tensor row_map;
  Tensor rows;

  // All three, or none.
  Tensor gates;
  Tensor combined;       ///< The rows that were combined.
  Tensor gate_gradient;  ///< Written: x[t] · combined[places[t, j]], or 0 for a dropped choice.

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

}  // namespace megalith
