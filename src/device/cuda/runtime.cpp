#include "device/cuda/runtime.h"

#include "base/error.h"

namespace megalith {
namespace {

const char* advice_for(cudaError_t status) {
  switch (status) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return "; this build has no code for the card, so rebuild with "
             "-DCMAKE_CUDA_ARCHITECTURES=<its compute capability, such as 90>";
    case cudaErrorCallRequiresNewerDriver:
      return "; the driver is older than this build's CUDA toolkit, so update it, or rebuild with "
             "the CUDA version that nvidia-smi names";
    case cudaErrorMemoryAllocation:
    case cudaErrorDevicesUnavailable:
      return "; see with nvidia-smi whether another process holds the card";
    default:
      return "";
  }
}

}  // namespace

void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  fail("CUDA cannot {}: {}{}", action, cudaGetErrorString(status), advice_for(status));
}

Owned<cudaStream_t> create_stream() {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return {stream, cudaStreamDestroy};
}

}  // namespace megalith
