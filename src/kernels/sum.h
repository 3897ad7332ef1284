// Reductions.
#pragma once

#include "kernels/launch.h"

namespace megalith {

/// The sum of each column: a bias's gradient.
struct SumColumns {
  Tensor x;          ///< [tokens, features]
  Destination sums;  ///< fp32 [1, features]

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

/// Adds all the elements, or their squares, to a total. Infinities and NaN reach the total.
struct SumAll {
  Tensor x;  ///< fp32
  bool squares = false;
  Tensor total;  ///< fp64 [1, 1]

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

}  // namespace megalith
