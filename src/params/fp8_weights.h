// The E4M3 copies of a unit's weights, each made when a GEMM first needs it. Whoever changes the
// weights or takes them off the device clears the copies.
#pragma once

#include <map>

#include "kernels/fp8.h"

namespace megalith {

class Fp8Weights {
 public:
  /// For weights that stay on the device through both passes, one cast makes both copies.
  bool casts_both = false;

  /// `weight` is a bf16 matrix among the unit's weights, and `copy` is kValues or kTransposed.
  const Fp8Matrix& of(Device& device, const Tensor& weight, Fp8Matrix::Copies copy);

  void clear() { by_address_.clear(); }

 private:
  std::map<const void*, Fp8Matrix> by_address_;
};

}  // namespace megalith
