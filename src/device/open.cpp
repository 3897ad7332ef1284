#include "device/open.h"

#include <cstdlib>

#include "base/error.h"
#include "base/machine.h"
#include "device/accelerators.h"
#include "device/cpu/cpu_device.h"
#include "device/cuda/backend.h"

namespace megalith {
namespace {

OpenedDevice open_cpu(const DeviceSettings& settings, const char* reason) {
  const int threads = settings.threads > 0 ? static_cast<int>(settings.threads) : usable_cores();
  return {std::make_unique<CpuDevice>(threads), reason};
}

OpenedGpu try_gpu(const DeviceSettings& settings) {
  if constexpr (kCudaIsBuilt) return open_gpu(settings);
  return {.problem = "this build has no CUDA; run scripts/build.sh with nvcc on the PATH"};
}

}  // namespace

OpenedDevice open_device(const DeviceSettings& settings) {
  if (settings.kind == DeviceKind::kCpu) return open_cpu(settings, "as asked");
  if (!settings.kind && hides_all_gpus(std::getenv("CUDA_VISIBLE_DEVICES"))) {
    return open_cpu(settings, "CUDA_VISIBLE_DEVICES names no GPU");
  }
  OpenedGpu gpu = try_gpu(settings);
  if (gpu.device) return {std::move(gpu.device), settings.kind ? "as asked" : "a GPU was found"};
  if (settings.kind) refuse("--device cuda: {}", gpu.problem);
  refuse_unused_gpu("/", gpu.problem);
  return open_cpu(settings, "no GPU was found");
}

}  // namespace megalith
