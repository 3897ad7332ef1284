// A range of a shard that one rule updates, with that rule's state.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "comm/mesh.h"
#include "kernels/update.h"
#include "offload/offload_windows.h"
#include "optim/optimizer_settings.h"
#include "params/shard.h"

namespace megalith {

/// What all kernels of one update read, on the device: as in UpdateOperands.
struct StepScalars {
  Tensor scalars;
  Tensor squared_norm;
};

struct ParamGroup {
  Shard shard;
  OptimizerKind kind = OptimizerKind::kAdam;
  std::vector<Tensor> state;  ///< Like the shard's master weights, in the order of state_names().

  /// Cut down to an extent within what the shard holds.
  ParamGroup part(const Extent& extent) const;

  UpdateOperands operands(const StepScalars& step) const;
};

/// Muon takes the matrices between hidden features, and leaves tables and vectors to Adam.
bool is_muon_matrix(const Parameter& parameter);

/// All the portions of a rank, on the device or offloaded. Only Muon has more than one to a shard.
class ParamGroups {
 public:
  /// With a state of zeros. The depot is that of the shards, if they have one.
  ParamGroups(Device& device, OffloadStore* offload, std::span<const Shard> shards,
              OptimizerKind kind);

  /// Kernels may touch their buffers only if they are not offloaded.
  const std::vector<ParamGroup>& all() const { return groups_; }
  bool are_offloaded() const { return offload_ != nullptr; }

  Device& device() const { return device_; }

  /// The device that runs the kernels of a visit().
  Device& update_device() const;

  /// Calls `visitor` for parts that cover them, in order and within the worker's reach: all of
  /// them, or those of the `wanted` units.
  void visit(const Accesses& accesses, const std::function<void(const ParamGroup&)>& visitor,
             const std::function<bool(const Unit&)>& wanted = nullptr) const;

  /// A few numbers of the device's, where the worker can use them: the tensor itself, or a copy.
  Tensor to_update_device(const Tensor& numbers) const;

  /// Brings what the worker has made of them back.
  void copy_back(const Tensor& local_copy, const Tensor& numbers) const;

 private:
  void add(const Shard& shard, OptimizerKind kind);

  Device& device_;
  OffloadStore* offload_;
  std::vector<ParamGroup> groups_;
};

/// All ranks call it together, each with one portion for each of its shards.
void lamb_step(Mesh& mesh, const OptimizerSettings& settings, const StepScalars& step,
               const ParamGroups& groups);

/// Updates those portions of the shards whose rule is Muon. All ranks call it together.
void muon_step(Device& device, Mesh& mesh, const OptimizerSettings& settings,
               const StepScalars& step, std::span<const Shard> shards,
               std::span<const ParamGroup> groups);

}  // namespace megalith
