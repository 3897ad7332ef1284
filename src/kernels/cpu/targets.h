// The instruction sets for which Highway compiles each CPU kernel; one is chosen at run time.
// A kernel's file defines HWY_TARGET_INCLUDE as its own path, and includes this header,
// <hwy/foreach_target.h> and kernels/cpu/vectors-inl.h in that order.
#pragma once

// What remains is AVX-512, AVX2, SSE4, NEON and plain C++. The variants of AVX-512 add nothing for
// floats, and vectors without a fixed size cannot be kept in the arrays of a register tile.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | (HWY_AVX3 - 1) | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)

#include "base/integers.h"
#include "device/cpu/cpu_device.h"

/// Closes a kernel's file: Kernel::run() calls the function `name` of the best instruction set.
#define MEGALITH_DISPATCH(Kernel, name) \
  HWY_EXPORT(name);                     \
  void Kernel::run(CpuDevice& device) const { HWY_DYNAMIC_DISPATCH(name)(device, *this); }
