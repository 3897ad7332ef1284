// Sums over the rows of a matrix, in an order that does not depend on the threads. Highway
// includes this file once for each instruction set.
#if defined(MEGALITH_ROW_SUMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MEGALITH_ROW_SUMS_INL
#undef MEGALITH_ROW_SUMS_INL
#else
#define MEGALITH_ROW_SUMS_INL
#endif

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {

/// `add_row(row, sums)` adds a row's terms to `sums`, which holds round_up(columns, kLanes) floats
/// for each of the totals in turn. A total that was left out is not written.
template <class AddRow>
void sum_over_rows(CpuDevice& device, Shape shape, std::initializer_list<Destination> totals,
                   const AddRow& add_row) {
  constexpr int64_t kMaxParts = 64;
  const int64_t width = round_up(shape.columns, kLanes);
  const int64_t part_floats = width * std::ssize(totals);
  const int64_t length = std::max<int64_t>(32, divide_up(shape.rows, kMaxParts));
  const int64_t parts = divide_up(shape.rows, length);
  auto* sums = static_cast<float*>(device.workspace(parts * part_floats * size_of(DType::kF32)));
  for_pieces(device, shape.rows, length, [&](int64_t first, int64_t count) HWY_ATTR {
    float* part = sums + first / length * part_floats;
    std::fill_n(part, part_floats, 0.0F);
    for (int64_t row = first; row < first + count; ++row) add_row(row, part);
  });
  for (const Destination& total : totals) {
    const Row out(total.tensor, 0);
    for (int64_t i = 0; i < out.size(); i += kLanes) {
      Floats sum = splat(0);
      for (int64_t part = 0; part < parts; ++part) sum += load(sums + part * part_floats + i);
      out.store(i, sum, total.write);
    }
    sums += width;
  }
}

}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
