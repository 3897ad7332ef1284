// Sums gradients over ranks in fp32, a unit at a time while the backward pass goes on, into the
// shards. All ranks of a stage reduce the same units in the same order, whatever got a gradient.
#pragma once

#include <map>
#include <span>

#include "zero/weights.h"

namespace megalith {

class Reducer {
 public:
  /// `shards` are those of `units`.
  Reducer(Device& device, Mesh& mesh, std::span<const HeldUnit> units,
          std::span<const Shard> shards, int64_t stage);

  /// A micro-batch has written these units' gradients. Stages 0 and 1 let them gather until the
  /// last one; the others reduce them each time, and free the whole buffer.
  void reduce(std::span<Unit* const> units, bool is_last_micro_batch);

  /// Waits until every shard has the gradient of the whole step.
  void finish();

 private:
  struct Target {
    Tensor gradient;
    int64_t stage = 0;
    bool has_terms = false;
  };

  void start(Unit& unit);
  void complete();
  void sum_partial(const Unit& unit, const Tensor& gradient);
  void sum_with_twin(const Tensor& gradient, int stage);

  Device& device_;
  Mesh& mesh_;
  std::span<const HeldUnit> units_;
  std::map<const Unit*, Target> targets_;
  Pending reduction_;  // One at a time, which bounds the buffers that wait for one.
  Tensor add_to_;      // Where its result is to be added, unless it lands in place.
};

}  // namespace megalith
