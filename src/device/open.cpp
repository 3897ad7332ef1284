#include "device/open.h"

#include <cstdlib>

#include "base/error.h"
#include "base/machine.h"
#include "device/accelerators.h"
#include "device/cpu/cpu_device.h"
#include "device/gpu/backend.h"

namespace megalith {
namespace {

OpenedDevice open_cpu(const DeviceSettings& settings, const char* reason) {
  const int threads = settings.threads > 0 ? static_cast<int>(settings.threads) : usable_cores();
  return {std::make_unique<CpuDevice>(threads), reason};
}

/// Why this build cannot use such a GPU; empty if it can.
std::string missing_build(DeviceKind gpu) {
  if (built_gpu_kind() == gpu) return {};
  return gpu == DeviceKind::kCuda
             ? "this build has no CUDA; run scripts/build.sh with nvcc on the PATH"
             : "this build has no SYCL; run scripts/build_xpu.sh";
}

}  // namespace

OpenedDevice open_device(const DeviceSettings& settings) {
  if (settings.kind == DeviceKind::kCpu) return open_cpu(settings, "as asked");
  if (settings.kind) {
    OpenedGpu gpu{.problem = missing_build(*settings.kind)};
    if (gpu.problem.empty()) gpu = open_gpu(settings);
    if (!gpu.device) refuse("--device {}: {}", name_of(*settings.kind), gpu.problem);
    return {std::move(gpu.device), "as asked"};
  }
  if (built_gpu_kind() != DeviceKind::kXpu && hides_all_gpus(std::getenv("CUDA_VISIBLE_DEVICES")))
    return open_cpu(settings, "CUDA_VISIBLE_DEVICES names no GPU");
  OpenedGpu gpu = open_gpu(settings);
  if (gpu.device) return {std::move(gpu.device), "a GPU was found"};
  const auto problem = [&](DeviceKind kind) {
    return built_gpu_kind() == kind ? gpu.problem : missing_build(kind);
  };
  refuse_unused_gpu("/", problem(DeviceKind::kCuda), problem(DeviceKind::kXpu));
  return open_cpu(settings, "no GPU was found");
}

}  // namespace megalith
