// For kernels that write only a part of a gradient.
#pragma once

#include "kernels/copy.h"

namespace megalith {

/// The destination's tensor, cleared unless it is to be added to.
inline Tensor sum_so_far(Device& device, const Destination& destination) {
  if (!destination.adds()) launch(device, Fill{.out = destination.tensor});
  return destination.tensor;
}

}  // namespace megalith
