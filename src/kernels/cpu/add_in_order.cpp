#include "kernels/sum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/add_in_order.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

// Elements that are summed at a time, in the first-level cache.
constexpr int64_t kBlock = 4096;

void add_floats(std::span<std::byte* const> terms, std::byte* sum, DType type, int64_t count) {
  HWY_ALIGN float total[kBlock];
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t length = std::min(kBlock, count - first);
    const auto block_of = [&](std::byte* data) HWY_ATTR {
      return Row(Tensor::borrow(data, type, {1, count}), 0, first, length);
    };
    block_of(terms.front()).widen_to(total, round_up(length, kLanes));
    for (std::byte* term : terms.subspan(1, terms.size() - 2)) {
      const Row row = block_of(term);
      for (int64_t i = 0; i < length; i += kLanes) store(load(total + i) + row.load(i), total + i);
    }
    const Row last = block_of(terms.back());
    const Row out = block_of(sum);
    for (int64_t i = 0; i < length; i += kLanes) out.store(i, load(total + i) + last.load(i));
  }
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {

HWY_EXPORT(add_floats);

template <class Number>
static void add_numbers(std::span<std::byte* const> terms, std::byte* sum, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    Number total = 0;
    for (const std::byte* term : terms) total += reinterpret_cast<const Number*>(term)[i];
    reinterpret_cast<Number*>(sum)[i] = total;
  }
}

void add_in_order(std::span<std::byte* const> terms, std::byte* sum, DType type, int64_t count) {
  if (type == DType::kF64) return add_numbers<double>(terms, sum, count);
  if (type == DType::kI64) return add_numbers<int64_t>(terms, sum, count);
  HWY_DYNAMIC_DISPATCH(add_floats)(terms, sum, type, count);
}

}  // namespace megalith
#endif
