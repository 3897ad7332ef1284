// The rows that routed tokens take once they are sorted by expert: first on this rank, for all the
// experts, and after the all-to-all on each expert-parallel rank, for its own experts.
#pragma once

#include <vector>

#include "ops/moe/experts.h"
#include "ops/moe/router.h"

namespace megalith {

/// From this rank's tokens to its sorted rows.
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

/// If the experts are grouped and all on this rank, they get room for the most rows that they could
/// have, and the host need not know how many they do have. An all-to-all or separate GEMMs need
/// those counts, so then this waits for the device. A GPU avoids that wait by padding each expert's
/// rows to the capacity, if that is known to be the same on all ranks.
ExpertLayout lay_out_experts(Context& context, const Routing& routing,
                             const ExpertLayoutSettings& settings);

}  // namespace megalith
