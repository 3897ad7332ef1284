// Parameter groups: ranges of a shard that one optimizer updates, with that optimizer's state.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "comm/mesh.h"
#include "kernels/update.h"
#include "offload/offload_windows.h"
#include "optim/optimizer_settings.h"
#include "params/shard.h"

namespace megalith {

/// The inputs that all kernels of one update share; see UpdateOperands.
struct StepScalars {
  std::map<UpdateRule, Tensor> scalars;  ///< For each rule among this rank's units.
  Tensor squared_norm;
};

struct ParamGroup {
  Shard shard;
  OptimizerKind kind = OptimizerKind::kAdam;
  std::vector<Tensor> state;  ///< Shaped like the master weights; ordered as state_names().

  /// The same group, restricted to an extent within the shard.
  ParamGroup part(const Extent& extent) const;

  UpdateOperands operands(const StepScalars& step) const;
};

/// Muon updates the hidden weight matrices, and leaves embeddings and vectors to Adam.
bool is_muon_matrix(const Parameter& parameter);

/// Called with a part of a shard that has just been updated, and its old minus its new weights in
/// fp32.
using UpdateObserver = std::function<void(const Shard& part, const Tensor& change)>;

/// All groups of a rank, on the device or offloaded. Only Muon has more than one per shard.
class ParamGroups {
 public:
  /// The state starts at zero. `offload` is null unless the shards are offloaded.
  ParamGroups(Device& device, OffloadStore* offload, std::span<const Shard> shards,
              OptimizerKind kind);

  /// Kernels may touch their buffers only if they are not offloaded.
  const std::vector<ParamGroup>& all() const { return groups_; }
  bool are_offloaded() const { return offload_ != nullptr; }

  Device& device() const { return device_; }

  /// The device that runs the kernels of a visit().
  Device& update_device() const;

  /// Calls `visitor`, in order, on parts that cover all groups, or those of the `wanted` units.
  /// Their buffers are in memory that update_device() can use.
  void visit(const Accesses& accesses, const std::function<void(const ParamGroup&)>& visitor,
             const std::function<bool(const Unit&)>& wanted = nullptr) const;

  /// Calls `change`, which updates the master weights, on parts that cover the group. A visit()
  /// that updates them goes through this too.
  void update(const ParamGroup& group, const std::function<void(const ParamGroup&)>& change) const;

  /// A null observer turns this off.
  void observe_updates(UpdateObserver observer) { observer_ = std::move(observer); }

  /// A small tensor of the device, in memory that update_device() can use: itself, or a copy.
  Tensor to_update_device(const Tensor& numbers) const;

  /// Copies the result of to_update_device() back into the original.
  void copy_back(const Tensor& local_copy, const Tensor& numbers) const;

 private:
  void add(const Shard& shard, OptimizerKind kind);

  Device& device_;
  OffloadStore* offload_;
  std::vector<ParamGroup> groups_;
  UpdateObserver observer_;
};

}  // namespace megalith
