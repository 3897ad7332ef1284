// Where the choices of a routing lie among rows that are sorted by expert: first on this rank, for
// all the experts, and then on each expert-parallel rank, for its own.
#pragma once

#include <vector>

#include "ops/moe/experts.h"
#include "ops/moe/router.h"

namespace megalith {

/// This rank's rows.
struct TokenPermutation {
  Tensor row_map;  ///< As in kernels/dispatch.h.
  int64_t rows = 0;
  bool has_gaps = false;  ///< Whether an expert may have rows that are no token's.
};

/// What an all-to-all over the expert-parallel ranks does with such rows.
struct DispatchPlan {
  std::vector<PeerSlice> sent;
  std::vector<PeerSlice> received;
  Shape sent_shape;
  Shape received_shape;

  DispatchPlan reversed() const { return {received, sent, received_shape, sent_shape}; }
};

struct ExpertLayout {
  TokenPermutation permutation;
  DispatchPlan plan;
  ExpertRows own_experts;  ///< Among the rows that are received.
};

/// The same number of rows for each expert, which must be enough for any.
TokenPermutation padded_permutation(Device& device, const Routing& routing,
                                    int64_t rows_per_expert);

struct ExpertLayoutSettings {
  int64_t width = 0;               ///< Of a row.
  bool is_grouped = false;         ///< Whether the experts run as grouped GEMMs.
  bool has_equal_batches = false;  ///< Whether all ranks' training micro-batches are equally long.
};

/// Grouped experts that are all on this rank get room for the most rows that they could have, and
/// the host never learns how many they do have. An all-to-all or separate GEMMs need those counts,
/// so then this waits for the device; but a GPU pads the rows to the capacity instead, where that
/// is known to be the same on all ranks.
ExpertLayout lay_out_experts(Context& context, const Routing& routing,
                             const ExpertLayoutSettings& settings);

}  // namespace megalith
