// Filling and copying.
#pragma once

#include "base/random.h"
#include "kernels/launch.h"

namespace megalith {

/// Sets every element, of a compute type or of int64.
struct Fill {
  Tensor out;
  float value = 0;

  MEGALITH_KERNEL;
};

/// Element (i, j) becomes `stddev` times number `first + i * row_step + j` of the stream's
/// random_normals(), so a slice of a tensor gets the same values as it would within the whole.
struct FillNormal {
  Tensor out;  ///< May have a stride.
  RandomStream stream;
  int64_t first = 0;
  int64_t row_step = 0;
  float stddev = 1;

  MEGALITH_KERNEL;
};

/// Copies or adds scale * from, from any compute type to any, or unscaled from int64 to int64. Both
/// may have a stride.
struct Copy {
  Tensor from;
  Destination to;
  float scale = 1;

  MEGALITH_KERNEL;
};

}  // namespace megalith
