// Rows of fp64 totals on a device.
#pragma once

#include <vector>

#include "device/device.h"

namespace megalith {

/// A new fp64 tensor of zeros.
inline Tensor zero_totals(Device& device, Shape shape) {
  Tensor totals = device.empty(DType::kF64, shape);
  device.upload(std::vector<double>(shape.size()).data(), totals);
  return totals;
}

}  // namespace megalith
