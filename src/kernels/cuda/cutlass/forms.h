// From a table's type and form to CUTLASS's template arguments.
#pragma once

#include <cutlass/cutlass.h>
#include <cutlass/layout/matrix.h>
#include <cutlass/numeric_types.h>

#include "kernels/cuda/cutlass/grouped.h"

namespace megalith {

/// The elements in 16 bytes.
template <class T>
inline constexpr int kAlignmentOf = 16 / sizeof(T);

template <template <class, class, class, class> class Gemm, class T>
cutlass::Status launch_form(const CutlassLaunch& launch) {
  using N = cutlass::layout::RowMajor;
  using Transposed = cutlass::layout::ColumnMajor;
  switch (launch.table.form) {
    case GemmTable::Form::kNT:
      return Gemm<T, N, Transposed, T>::run(launch);
    case GemmTable::Form::kNN:
      return Gemm<T, N, N, T>::run(launch);
    case GemmTable::Form::kTN:
      return Gemm<T, Transposed, N, float>::run(launch);
  }
  return cutlass::Status::kInvalid;
}

/// Calls `Gemm<operands' type, a's layout, b's layout, c's type>::run(launch)`: six kernels in all.
template <template <class, class, class, class> class Gemm>
const char* launch_one_of(const CutlassLaunch& launch) {
  const cutlass::Status status = launch.table.type == DType::kBF16
                                     ? launch_form<Gemm, cutlass::bfloat16_t>(launch)
                                     : launch_form<Gemm, cutlass::half_t>(launch);
  return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
}

/// One of the table's arrays, as an array of CUTLASS's type for the same bytes.
template <class To, class From>
To* array_of(From* entries) {
  static_assert(sizeof(To) == sizeof(From) && alignof(To) <= alignof(From));
  return static_cast<To*>(static_cast<void*>(entries));
}

}  // namespace megalith
