// Takes the place of unit/kernels/platforms.cpp.
#include "unit/kernels/platforms.h"

#include "device/open.h"
#include "machine.h"

namespace megalith {
namespace {

/// The GPU is listed twice, so that it has to repeat itself, often in another order of threads.
Devices open_emulated(bool has_cudnn) {
  emulation::machine() = {.has_cudnn = has_cudnn};
  const std::shared_ptr<Device> gpu =
      open_device({.kind = DeviceKind::kCuda, .portable_dropout = true}).device;
  return {gpu, gpu};
}

}  // namespace

std::vector<Platform> platforms() {
  return {{"Emulated", [] { return open_emulated(false); }},
          {"WithCudnn", [] { return open_emulated(true); }}};
}

}  // namespace megalith
