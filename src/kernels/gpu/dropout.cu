#include "kernels/dropout.h"

#include "kernels/gpu/slabs.h"

namespace megalith {
namespace {

using namespace gpu;

static_assert(DropoutDraw::kGroup == kGroup);

template <class T>
struct DropoutPass {
  struct Fetched {
    Packed<T> x;
    Packed<T> residual;
  };

  DropoutDraw draw;
  Matrix<int64_t> origins;
  Matrix<T> x, residual, out;

  __device__ Fetched fetch(int64_t token, int64_t column) const {
    return {x.fetch(token, column), residual ? residual.fetch(token, column) : Packed<T>{}};
  }

  /// Returns the result as it is stored.
  __device__ PartGroups<1> finish(int64_t token, int64_t column, const Fetched& fetched) const {
    Group factors;
    draw.factors(origins.at(token, 0), origins.at(token, 1), 0, column / kGroup, factors.values);
    const auto result = Packed<T>::of(fetched.x.unpack() * factors + fetched.residual.unpack());
    out.put(token, column, result);
    return {{result.unpack()}};
  }
};

}  // namespace

void Dropout::run(GpuDevice& device) const {
  with_type(x.type(), [&]<class T>(T) {
    const DropoutPass<T> pass = {DropoutDraw(mask), matrix<int64_t>(mask.origins), matrix<T>(x),
                                 matrix<T>(residual), matrix<T>(out)};
    walk_matrix(device, x.shape(), pass, {bias_gradient});
  });
}

}  // namespace megalith
