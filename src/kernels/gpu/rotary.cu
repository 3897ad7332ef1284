#include "kernels/rotary.h"

#include "kernels/gpu/grid.h"

namespace megalith {
namespace {

using namespace gpu;

template <class T>
void apply_rope(GpuDevice& device, const ApplyRope& kernel) {
  const auto x = matrix<T>(kernel.x);
  const auto* positions = kernel.positions.data<int64_t>();
  const int64_t head_size = kernel.head_size;
  const int64_t heads = x.columns / head_size;
  const int64_t pairs = kernel.table.columns() / 2;
  const auto cosines = matrix<float>(kernel.table.column_range(0, pairs));
  const auto sines = matrix<float>(kernel.table.column_range(pairs, pairs));
  const float direction = kernel.inverse ? -1 : 1;
  for_each_group(device, {x.rows * heads, pairs}, [=] __device__(int64_t row, int64_t pair) {
    const int64_t token = row / heads;
    const Matrix<T> low = x.column_range(row % heads * head_size, pairs);
    const Matrix<T> high = low.column_range(pairs, pairs);
    const Group cosine = cosines.load(positions[token], pair);
    const Group sine = sines.load(positions[token], pair) * direction;
    const Group u = low.load(token, pair);
    const Group v = high.load(token, pair);
    low.store(token, pair, u * cosine - v * sine);
    high.store(token, pair, v * cosine + u * sine);
  });
}

}  // namespace

void ApplyRope::run(GpuDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { apply_rope<T>(device, *this); });
}

}  // namespace megalith
