#include "comm/nccl/gpus.h"

namespace megalith {

OpenedNccl open_nccl(World& /*world*/) {
  return {.state = "this build has no NCCL; rebuild with -DNCCL_ROOT="};
}

}  // namespace megalith
