#include "kernels/launch.h"

#include "device/cuda/cuda_device.h"

namespace megalith {

CudaDevice& as_cuda(Device& device) { return static_cast<CudaDevice&>(device); }

}  // namespace megalith
