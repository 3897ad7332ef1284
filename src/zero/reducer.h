// Reduces gradients into the shards, one unit at a time, overlapped with the backward pass. All
// ranks of a stage reduce the same units in the same order, even those that got no gradient.
//
// A gradient is first reduced within its shard group. With hybrid sharding, the step's sum is then
// all-reduced among the shard's copies. Two reductions of each kind can be in flight.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>

#include "offload/offload_store.h"
#include "zero/fixed_point_gradients.h"
#include "zero/weights.h"

namespace megalith {

class Reducer {
 public:
  /// `weights` are those of `units`.
  Reducer(Device& device, Mesh& mesh, std::span<const HeldUnit> units, const Weights& weights);

  /// Null unless the sums are reproducible. It must then be told when a step begins.
  FixedPointGradients* fixed_point() { return fixed_point_ ? &*fixed_point_ : nullptr; }

  /// A micro-batch has written these units' gradients. Stages 0 and 1 let them accumulate until the
  /// last one. Stages 2 and 3 reduce them each time and free the whole buffer, as does any stage
  /// if the gradients do not accumulate on the device.
  void reduce(std::span<Unit* const> units, bool is_last_micro_batch);

  /// A task of the schedule is over, and the next may belong to another micro-batch.
  void end_task();

  /// Waits until every shard has the gradient of the whole step.
  void finish();

 private:
  struct Target {
    const Shard* shard = nullptr;
    Tensor sum;          // See Weights::gradient_sum().
    Tensor integer_sum;  // In fixed point, the shard's terms accumulate here instead.
    bool keeps_whole = false;
    bool is_tied = false;
    bool has_terms = false;
  };

  struct Reduction {
    Pending result;
    Target* target = nullptr;
    Write write = Write::kOverwrite;
    bool is_last = false;
    int64_t bytes = 0;  // Of the temporary buffer that it keeps alive.
  };

  void start(Unit& unit, bool is_last);
  Tensor for_sending(const Tensor& gradient, const Group& group);
  Tensor place_for_shard(const Tensor& whole, const Target& target, Write write);
  void accumulate(Reduction reduction);
  void store(Reduction reduction);
  void sum_partial(const Unit& unit, const Tensor& gradient);
  void sum_with_tied_stage(const Tensor& gradient, int stage);

  Device& device_;
  Mesh& mesh_;
  std::span<const HeldUnit> units_;
  bool sends_bf16_;
  int64_t max_bytes_in_flight_ = 0;
  std::map<const Unit*, Target> targets_;
  std::deque<Reduction> within_groups_;  // Both with the oldest first.
  std::deque<Reduction> among_copies_;
  std::optional<FixedPointGradients> fixed_point_;
  std::optional<GradientOffloader> offloader_;
};

}  // namespace megalith
