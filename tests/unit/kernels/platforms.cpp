#include "platforms.h"

#include "device/gpu/backend.h"
#include "kernels/cpu/targets.h"

// After the kernels' choice of targets, so that it lists the same ones.
#include <hwy/targets.h>

namespace megalith {
namespace {

Devices open_cpus(int64_t instruction_set) {
  hwy::SetSupportedTargetsForTest(instruction_set);
  Devices devices;
  for (const int threads : {1, 2, 3}) {
    devices.push_back(open_device({DeviceKind::kCpu, threads}).device);
  }
  return devices;
}

/// The one GPU is listed twice, so that it has to repeat itself.
Devices open_test_gpu() {
  const std::shared_ptr<Device> gpu =
      open_device({.kind = built_gpu_kind(), .portable_dropout = true}).device;
  return {gpu, gpu};
}

}  // namespace

std::vector<Platform> platforms() {
  std::vector<Platform> all;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    all.push_back({hwy::TargetName(target), [target] { return open_cpus(target); }});
  }
  // SYCL's CPU device stands in for an Intel GPU that is not there.
  if (built_gpu_kind() == DeviceKind::kXpu)
    all.push_back({"XPU", open_test_gpu, /*has_fp8=*/false});
  // This throws if there is a GPU that cannot be used, so that its tests are not silently left out.
  if (open_device({}).device->kind() == DeviceKind::kCuda) all.push_back({"CUDA", open_test_gpu});
  return all;
}

}  // namespace megalith
