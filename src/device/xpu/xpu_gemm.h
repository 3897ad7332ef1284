// A GEMM for oneMKL or oneDNN.
#pragma once

#include "device/tensor.h"

namespace megalith {

/// out = a · b, or out += a · b, for row-major matrices with any stride.
struct XpuGemm {
  Tensor a;
  bool transpose_a = false;
  Tensor b;
  bool transpose_b = false;
  Tensor out;
  bool adds = false;
};

}  // namespace megalith
