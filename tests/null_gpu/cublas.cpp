// A cuBLASLt that has one algorithm for everything. The real one does not start without a driver.
#include "counts.h"

using megalith::null_gpu::count;

// NOLINTBEGIN(readability-identifier-naming): the library's names.
#define SUCCEED(function) \
  int function() { return 0; }

extern "C" {

SUCCEED(cublasLtCreate)
SUCCEED(cublasLtDestroy)
SUCCEED(cublasLtGetStatusString)
SUCCEED(cublasLtGetVersion)
SUCCEED(cublasLtMatmulDescCreate)
SUCCEED(cublasLtMatmulDescDestroy)
SUCCEED(cublasLtMatmulDescSetAttribute)
SUCCEED(cublasLtMatmulPreferenceCreate)
SUCCEED(cublasLtMatmulPreferenceDestroy)
SUCCEED(cublasLtMatmulPreferenceSetAttribute)
SUCCEED(cublasLtMatrixLayoutCreate)
SUCCEED(cublasLtMatrixLayoutDestroy)

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*,
                                   int* found) {
  count("gemm_heuristics");
  *found = 1;
  return 0;
}

int cublasLtMatmul() {
  count("gemms");
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
