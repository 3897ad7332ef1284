#include "kernels/launch.h"

#include "device/cpu/cpu_device.h"

namespace megalith {

CpuDevice& as_cpu(Device& device) { return static_cast<CpuDevice&>(device); }

}  // namespace megalith
