// Between fp32 and 64-bit fixed point, whose sums do not depend on the order of their terms.
#pragma once

#include "kernels/launch.h"

namespace megalith {

/// Copies or adds scale * from, rounded to the nearest integer. An element whose scaled magnitude
/// is not below the limit counts as 0, and raises a flag.
struct ToFixedPoint {
  Tensor from;      ///< fp32 [1, size]
  Destination to;   ///< int64 [1, size]
  float scale = 1;  ///< A power of two.
  float limit = 0;
  Tensor overflow;    ///< int64 [1, 1]. It is set to 1 if there is such an element.
  Tensor non_finite;  ///< Likewise, if that element is infinite or NaN.

  MEGALITH_KERNEL;
};

/// to = from / scale
struct FromFixedPoint {
  Tensor from;  ///< int64 [1, size]
  Tensor to;    ///< fp32 [1, size]
  float scale = 1;

  MEGALITH_KERNEL;
};

}  // namespace megalith
