// Joins the results of the same queries' attention to two sets of keys.
#pragma once

#include "kernels/launch.h"

namespace megalith {

/// In place, for each query and head, with l and m the two log sums:
/// l' = log(exp l + exp m), and out' = exp(l - l') * out + exp(m - l') * other_out.
struct MergeAttention {
  Tensor out;  ///< fp32 [queries, heads * head_size]
  Tensor lse;  ///< fp32 [queries, heads], finite.
  Tensor other_out;
  Tensor other_log_sums;

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

}  // namespace megalith
