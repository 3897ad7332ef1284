// GEMMs whose sizes and addresses only the GPU knows, as arrays in its memory with an entry for
// each. A kernel writes them, and a library or our own kernel reads them.
#pragma once

#include <cstdint>

#include "base/dtype.h"
#include "base/shape.h"

namespace megalith {

/// c = a · b + addend, summed in fp32. All matrices are row-major, and strides count elements.
struct GemmTable {
  /// Which of a and b are stored transposed, as in Gemm::form().
  enum class Form { kNT, kNN, kTN };

  /// A GEMM with an m of 0 touches nothing. In any other, n and k are positive too.
  struct Sizes {
    int32_t m;
    int32_t n;
    int32_t k;
  };

  struct Matrices {
    void** starts;
    int64_t* strides;
  };

  Form form = Form::kNT;
  DType type = DType::kF32;  ///< Of a and b; and of c and the addend, which in kTN are fp32.
  int32_t count = 0;
  bool has_addend = false;

  Sizes* sizes = nullptr;
  Matrices a = {};
  Matrices b = {};
  Matrices c = {};
  Matrices addend = {};  ///< In kTN or if there is none, c itself. Otherwise a bias, of stride 0.
};

class GpuDevice;

/// Our own kernel, for any type, size and alignment. It does not use the tensor cores, so it is
/// only the fallback for what the library cannot run.
/// `all_results` is the shape of all the c stacked by rows. It may have more rows than they do.
void launch_plain_gemms(GpuDevice& device, const GemmTable& table, Shape all_results);

}  // namespace megalith
