#include "kernels/cuda/cutlass/grouped.h"

#include "base/error.h"
#include "device/cuda/runtime.h"

namespace megalith {
namespace {

using Launcher = const char* (*)(const CutlassLaunch&);

int attribute_of(int device, cudaDeviceAttr attribute) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, attribute, device), "read the GPU's properties");
  return value;
}

/// Hopper's kernels run on nothing else, and Ampere's on every later GPU too.
Launcher launcher_for([[maybe_unused]] int device) {
#if MEGALITH_CUTLASS_HOPPER
  if (attribute_of(device, cudaDevAttrComputeCapabilityMajor) == 9) return launch_on_hopper;
#endif
#if MEGALITH_CUTLASS_AMPERE
  return launch_on_ampere;
#else
  return nullptr;
#endif
}

}  // namespace

bool try_cutlass(const GemmTable& table, void* workspace, int64_t workspace_bytes,
                 cudaStream_t stream) {
  CutlassLaunch launch = {table, workspace, workspace_bytes, stream, current_gpu()};
  const Launcher launcher = launcher_for(launch.device);
  if (launcher == nullptr) return false;
  launch.multiprocessors = attribute_of(launch.device, cudaDevAttrMultiProcessorCount);
  cudaGetLastError();  // Clears any handled error, which CUTLASS would report as its own.
  if (const char* failure = launcher(launch))
    fail("cannot launch CUTLASS's grouped GEMM: {}", failure);
  return true;
}

}  // namespace megalith
