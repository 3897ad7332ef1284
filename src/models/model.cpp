#include "models/model.h"

namespace megalith {

int64_t Model::parameter_count() const {
  int64_t count = 0;
  for (const Unit& unit : units) {
    for (const Parameter& parameter : unit.parameters())
      count += parameter.spec().placement.global.size();
  }
  return count;
}

}  // namespace megalith
