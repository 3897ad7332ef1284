#include "kernels/mark_spike.h"

namespace megalith {

void MarkSpike::run(CpuDevice& /*device*/) const { limits.apply(totals.data<double>()); }

}  // namespace megalith
