#include "device/gpu/backend.h"

#include <nvtx3/nvToolsExt.h>

#include <cstdlib>

#include "base/error.h"
#include "device/cuda/cuda_device.h"

namespace megalith {
namespace {

/// The first release of the driver for each major version of CUDA.
constexpr const char* kDriverRelease = kCudaMajorVersion == 12   ? " (release 525 or later)"
                                       : kCudaMajorVersion == 13 ? " (release 580 or later)"
                                                                 : "";

std::string driver_problem() {
  int version = 0;
  cudaDriverGetVersion(&version);
  if (version == 0) {
    return fmt::format("no NVIDIA driver is installed; this build needs one for CUDA {}{}",
                       kCudaMajorVersion, kDriverRelease);
  }
  return fmt::format(
      "the NVIDIA driver is for CUDA {0}.{1}, and this build needs CUDA {2}; update the driver{3}, "
      "or rebuild with a CUDA {0} toolkit (12 at least)",
      version / 1000, version % 1000 / 10, kCudaMajorVersion, kDriverRelease);
}

std::string problem_of(cudaError_t status) {
  if (status == cudaErrorInsufficientDriver) return driver_problem();
  if (status == cudaErrorSystemDriverMismatch) {
    return "the NVIDIA driver's library and its kernel module differ in version; restart the "
           "machine after an update, or take the other libcuda off LD_LIBRARY_PATH";
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return fmt::format("CUDA reports \"{}\"; check {}that nvidia-smi lists the GPU",
                     cudaGetErrorString(status),
                     visible ? fmt::format("CUDA_VISIBLE_DEVICES=\"{}\", and ", visible) : "");
}

}  // namespace

std::optional<DeviceKind> built_gpu_kind() { return DeviceKind::kCuda; }

OpenedGpu open_gpu(const DeviceSettings& settings) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    return {.problem = problem_of(status)};
  }
  const int number = settings.local_rank % count;
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, number), "read the GPU's properties");
  if (10 * properties.major < kAmpere) {
    refuse(
        "the GPU ({}) has compute capability {}.{}, and {}.0 (Ampere) or later is needed; choose "
        "another with CUDA_VISIBLE_DEVICES, or pass --device cpu",
        properties.name, properties.major, properties.minor, kAmpere / 10);
  }
  check_cuda(cudaSetDevice(number), "open the GPU");
  return {std::make_unique<CudaDevice>(properties, settings)};
}

void push_range(const char* label) { nvtxRangePushA(label); }

void pop_range() { nvtxRangePop(); }

}  // namespace megalith
