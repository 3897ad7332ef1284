// A range of a shard that one rule updates, with that rule's state.
#pragma once

#include <vector>

#include "kernels/update.h"
#include "optim/optimizer_settings.h"
#include "params/shard.h"

namespace megalith {

/// What all kernels of one update read, on the device: as in UpdateOperands.
struct StepScalars {
  Tensor scalars;
  Tensor squared_norm;
};

struct Portion {
  Shard shard;
  OptimizerKind rule = OptimizerKind::kAdam;
  std::vector<Tensor> state;  ///< Like the shard's master weights, in the order of state_names().

  /// Cut down to an extent within what the shard holds.
  Portion part(const Extent& extent) const;

  UpdateOperands operands(const StepScalars& step) const;
};

/// Muon takes the matrices between hidden features, and leaves tables and vectors to Adam.
bool is_muon_matrix(const Parameter& parameter);

/// The portions of a shard, with a state of zeros. Only Muon has more than one.
std::vector<Portion> make_portions(Device& device, const Shard& shard, OptimizerKind kind);

}  // namespace megalith
