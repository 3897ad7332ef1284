// Withholds the update of a step that is a spike, without making the host wait for the norm.
#pragma once

#include <cfloat>
#include <cmath>

#include "base/host_device.h"
#include "kernels/launch.h"

namespace megalith {

/// If the squared gradient norm is finite, and it or the loss exceeds its limit, the norm becomes
/// minus infinity. The update kernels then change nothing, and the host can tell this from an
/// overflow.
struct MarkSpike {
  struct Limits {
    double squared_norm = DBL_MAX;
    double loss = DBL_MAX;

    MEGALITH_HOST_DEVICE void apply(double* sums) const {
      if (sums[0] <= DBL_MAX && (sums[0] > squared_norm || sums[1] > loss)) sums[0] = -INFINITY;
    }
  };

  Tensor totals;  ///< fp64 [1, 2]: the squared norm and the loss.
  Limits limits;

  MEGALITH_KERNEL;
};

}  // namespace megalith
