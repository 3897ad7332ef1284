// MoE token dispatch: permutes tokens into rows sorted by expert, and back. `row_map` is int64
// [tokens, top_k]: the row of each choice, or kDropped. No two choices share a row, and there may
// be no rows at all.
#pragma once

#include "kernels/route.h"

namespace megalith {

/// Writes the row map. Rows are ordered by expert, and within an expert by token.
struct AssignExpertRows {
  Tensor choices;
  int64_t experts = 0;
  int64_t rows_per_expert = 0;  ///< Pads each expert to this many rows; 0 for no padding.
  Tensor row_map;
  Tensor offsets;  ///< Optional int64 [experts + 1, 1]: each expert's first row, and the end.

  MEGALITH_KERNEL;
};

/// out[t] = Σ gates[t, j] * rows[row_map[t, j]], in the order of the choices.
struct UnpermuteTokens {
  Tensor rows;
  Tensor row_map;
  Tensor gates;     ///< Optional fp32 [tokens, top_k]; without them, all are 1.
  Destination out;  ///< [tokens, features]

  MEGALITH_KERNEL;
};

/// rows[row_map[t, j]] = gates[t, j] * x[t]; other rows are left unchanged. This and
/// UnpermuteTokens are each other's backward pass.
struct PermuteTokens {
  Tensor x;
  Tensor row_map;
  Tensor rows;

  // All three, or none.
  Tensor gates;
  Tensor combined;       ///< The rows that UnpermuteTokens read.
  Tensor gate_gradient;  ///< Written: x[t] · combined[row_map[t, j]], or 0 if dropped.

  MEGALITH_KERNEL;
};

}  // namespace megalith
