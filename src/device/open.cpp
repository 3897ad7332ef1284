#include "device/open.h"

#include "base/error.h"
#include "base/machine.h"
#include "device/cpu/cpu_device.h"

namespace megalith {

OpenedDevice open_device(const DeviceSettings& settings) {
  if (settings.kind == DeviceKind::kCuda) refuse("--device cuda: this build has no CUDA");
  const int threads = settings.threads > 0 ? static_cast<int>(settings.threads) : usable_cores();
  return {std::make_unique<CpuDevice>(threads), settings.kind ? "as asked" : "no GPU was found"};
}

}  // namespace megalith
