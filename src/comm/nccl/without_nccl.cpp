#include "comm/gpu_collectives.h"

namespace megalith {

GpuCollectives open_gpu_collectives(World& /*world*/) {
  return {.state = "this build has no NCCL; rebuild with -DNCCL_ROOT="};
}

}  // namespace megalith
