// Norms of the whole model's weights and optimizer state. Every element counts once, so they do not
// depend on the parallel layout.
#pragma once

#include <optional>

#include "comm/mesh.h"
#include "optim/param_groups.h"

namespace megalith {

struct Magnitudes {
  double l2 = 0;
  double l1 = 0;
  double largest = 0;
};

struct ModelStatistics {
  Magnitudes weights;          ///< Of the master weights.
  int64_t zero_gradients = 0;  ///< Elements of the last gradient.

  /// Present if the optimizer has them. SGD's velocity is a first moment, and Adagrad's sum a
  /// second.
  std::optional<Magnitudes> first_moment;
  std::optional<Magnitudes> second_moment;
  std::optional<Magnitudes> second_moment_root;
};

/// All ranks of the job call it together, and it waits for the device. With `is_reproducible`, the
/// sharding changes no bit of the result.
ModelStatistics measure_model(Mesh& mesh, const ParamGroups& groups, bool with_state,
                              bool is_reproducible);

}  // namespace megalith
