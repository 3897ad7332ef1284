// GEMMs through cuBLASLt.
//
// The tuner picks each GEMM's algorithm from those that the library's heuristic offers. Partial
// sums are added in fp32 in a fixed order, so the same GPU, library version and choices always give
// the same bits.
#pragma once

#include <memory>

#include "device/cuda/cublas_gemm.h"
#include "device/cuda/cuda_device.h"
#include "device/gemm_tuner.h"

namespace megalith {

class Cublas {
 public:
  virtual ~Cublas() = default;

  /// `workspace` has kGemmWorkspaceBytes. Returns false, with nothing queued, if the library has
  /// no algorithm for the GEMM.
  [[nodiscard]] virtual bool try_multiply(const CublasGemm& gemm, void* workspace) = 0;

  /// Throws if the library has no algorithm for the GEMM.
  void multiply(const CublasGemm& gemm, void* workspace);

  virtual GemmTuner& tuner() = 0;
};

/// Refuses a machine that lacks the library.
std::unique_ptr<Cublas> open_cublas(CudaDevice& device, const std::string& gpu_name);

}  // namespace megalith
