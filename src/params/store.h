// All the units of a model, in the order in which a forward pass first uses them.
#pragma once

#include <deque>
#include <vector>

#include "params/unit.h"

namespace megalith {

class ParameterStore {
 public:
  /// The unit keeps its address, even when the store is moved.
  Unit& add_unit() { return units_.emplace_back(); }

  std::deque<Unit>& units() { return units_; }
  const std::deque<Unit>& units() const { return units_; }

  /// Without padding, and tied parameters once.
  int64_t count() const;

  /// Elements in one buffer of every unit together.
  int64_t stored_size() const;

  void allocate(Device& device, DType type, Purpose purpose);
  void initialise(Device& device, uint64_t seed);

  /// The most precise copy of every parameter. Call round_weights() after writing to them.
  std::vector<PlacedTensor> weights() const;
  void round_weights(Device& device) const;

 private:
  std::deque<Unit> units_;
};

}  // namespace megalith
