#include "kernels/soft_cap.h"

#include "kernels/gpu/grid.h"

namespace megalith {
namespace {

using namespace gpu;

template <class T>
void soft_cap(GpuDevice& device, const SoftCap& kernel) {
  const auto x = matrix<T>(kernel.x);
  const CapFunction cap(kernel.cap);
  for_each_group(device, kernel.x.shape(), [=] __device__(int64_t row, int64_t column) {
    x.store(row, column, map(cap, x.load(row, column)));
  });
}

}  // namespace

void SoftCap::run(GpuDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { soft_cap<T>(device, *this); });
}

}  // namespace megalith
