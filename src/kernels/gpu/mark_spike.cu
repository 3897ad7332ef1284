#include "kernels/mark_spike.h"

#include "kernels/gpu/grid.h"

namespace megalith {

void MarkSpike::run(GpuDevice& device) const {
  auto* sums = totals.data<double>();
  const Limits most = limits;
  gpu::for_each_thread(device, 1, [=] __device__(int64_t /*thread*/) { most.apply(sums); });
}

}  // namespace megalith
