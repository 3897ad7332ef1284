#include "kernels/dropout.h"

#include "kernels/cuda/grid.h"

namespace megalith {
namespace {

using namespace gpu;

static_assert(DropoutDraw::kGroup == kGroup);

template <class T>
void drop(CudaDevice& device, const Dropout& kernel) {
  const DropoutDraw draw(kernel.mask);
  const auto origins = matrix<int64_t>(kernel.mask.origins);
  const auto x = matrix<T>(kernel.x);
  const auto residual = matrix<T>(kernel.residual);
  const auto out = matrix<T>(kernel.out);
  for_each_group(device, kernel.x.shape(), [=] __device__(int64_t token, int64_t column) {
    Group factors;
    draw.factors(origins.at(token, 0), origins.at(token, 1), 0, column / kGroup, factors.values);
    const Group kept = x.load(token, column) * factors;
    out.store(token, column, residual ? kept + residual.load(token, column) : kept);
  });
}

}  // namespace

void Dropout::run(CudaDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { drop<T>(device, *this); });
}

}  // namespace megalith
