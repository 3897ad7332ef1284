#include "params/placement.h"

#include "base/integers.h"

namespace megalith {

Placement Placement::whole(Shape shape, int64_t row_multiple) {
  const Box all{0, 0, shape};
  return {shape, {round_up(shape.rows, row_multiple), shape.columns}, {{all, all}}};
}

}  // namespace megalith
