#include "params/store.h"

namespace megalith {

int64_t ParameterStore::count() const {
  int64_t count = 0;
  for (const Unit& unit : units_) {
    for (const Parameter& parameter : unit.parameters()) {
      count += parameter.spec().placement.global.size();
    }
  }
  return count;
}

int64_t ParameterStore::stored_size() const {
  int64_t size = 0;
  for (const Unit& unit : units_) size += unit.size();
  return size;
}

void ParameterStore::allocate(Device& device, DType type, Purpose purpose) {
  for (Unit& unit : units_) unit.allocate(device, type, purpose);
}

void ParameterStore::initialise(Device& device, uint64_t seed) {
  for (Unit& unit : units_) unit.initialise(device, seed);
}

std::vector<PlacedTensor> ParameterStore::weights() const {
  std::vector<PlacedTensor> weights;
  for (const Unit& unit : units_) unit.list(unit.master(), "", weights);
  return weights;
}

void ParameterStore::round_weights(Device& device) const {
  for (const Unit& unit : units_) unit.round_weights(device);
}

}  // namespace megalith
