#include "device/cuda/ranges.h"

#include <nvtx3/nvToolsExt.h>

namespace megalith {

void push_range(const char* label) { nvtxRangePushA(label); }

void pop_range() { nvtxRangePop(); }

}  // namespace megalith
