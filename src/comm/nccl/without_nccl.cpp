#include "comm/gpu_collectives.h"

#include "device/gpu/backend.h"

namespace megalith {

GpuCollectives open_gpu_collectives(World& /*world*/) {
  if (!built_gpu_kind()) return {.state = "this build has no CUDA"};
  return {.state = "this build has no NCCL; rebuild with -DNCCL_ROOT="};
}

}  // namespace megalith
