// Sums gradients over ranks in fp32, a unit at a time while the backward pass goes on, into the
// shards. All ranks of a stage reduce the same units in the same order, whatever got a gradient.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "offload/offload_store.h"
#include "zero/weights.h"

namespace megalith {

class Reducer {
 public:
  /// `weights` are those of `units`, and have the same store.
  Reducer(Device& device, Mesh& mesh, std::span<const HeldUnit> units, const Weights& weights,
          int64_t stage, OffloadStore* offload);

  /// A micro-batch has written these units' gradients. Stages 0 and 1 let them accumulate until the
  /// last one; the others reduce them each time, and free the whole buffer. So does a
  /// unit whose gradient does not accumulate on the device.
  void reduce(std::span<Unit* const> units, bool is_last_micro_batch);

  /// Waits until every shard has the gradient of the whole step.
  void finish();

 private:
  struct Target {
    const Shard* shard = nullptr;
    Tensor sum;  // See Weights::gradient_sum().
    bool keeps_whole = false;
    bool is_tied = false;
    bool has_terms = false;
  };

  struct Reduction {
    Pending result;
    const Target* target = nullptr;
    Write write = Write::kOverwrite;
    bool is_last = false;
  };

  void start(Unit& unit, bool is_last);
  void complete();
  void sum_partial(const Unit& unit, const Tensor& gradient);
  void sum_with_tied_stage(const Tensor& gradient, int stage);

  Device& device_;
  Mesh& mesh_;
  std::span<const HeldUnit> units_;
  std::map<const Unit*, Target> targets_;
  Reduction reduction_;  // One at a time, which bounds the buffers that wait for one.
  std::optional<GradientOffloader> offloader_;
};

}  // namespace megalith
