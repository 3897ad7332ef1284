// Vectors of floats, and rows of any compute type seen as such vectors. Highway includes this
// file once for each instruction set.
#if defined(MEGALITH_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MEGALITH_VECTORS_INL
#undef MEGALITH_VECTORS_INL
#else
#define MEGALITH_VECTORS_INL
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "kernels/launch.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
using Floats = hn::Vec<decltype(kFloats)>;
inline constexpr hn::Rebind<uint32_t, decltype(kFloats)> kWords;
using Words = hn::Vec<decltype(kWords)>;
inline constexpr hn::Rebind<uint16_t, decltype(kFloats)> kHalfWords;

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Floats value, float* to) { hn::StoreU(value, kFloats, to); }
HWY_INLINE float sum_of(Floats value) { return hn::GetLane(hn::SumOfLanes(kFloats, value)); }
HWY_INLINE float max_of(Floats value) { return hn::GetLane(hn::MaxOfLanes(kFloats, value)); }

/// e^x for x <= 0, as 2^n e^r with |r| <= ln(2) / 2. It takes half the instructions of Highway's
/// own, and keeps NaN, which must reach the gradient norm.
HWY_INLINE Floats exponential(Floats x) {
  // Adding this rounds to a whole n, and leaves the exponent field of 2^n in the lowest bits.
  const Floats shifter = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, splat(1.442695041F), shifter);
  const Floats n = shifted - shifter;
  // ln(2) is split so that the first product is exact.
  const Floats r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  // A minimax fit, good to 3.1e-9 of the value.
  Floats series = splat(0.00138144661F);
#pragma GCC unroll 6
  for (const float term : {0.00836878049F, 0.0416683942F, 0.166665201F, 0.499999934F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, r, splat(term));
  }
  const Floats power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
  return hn::IfThenZeroElse(x < splat(-87.5F), series * power);
}

/// Consecutive elements of a tensor. A vector may hang over the end: it then loads zeros there and
/// stores nothing, so that no loop needs a remainder.
class Row {
 public:
  Row() = default;
  Row(const Tensor& tensor, int64_t row) : Row(tensor, row, 0, tensor.columns()) {}
  Row(const Tensor& tensor, int64_t row, int64_t first, int64_t size)
      : data_(tensor.data(row, first)), type_(tensor.type()), size_(size) {}
  Row(float* data, int64_t size) : data_(data), size_(size) {}

  /// False for a row of a tensor that was left out.
  explicit operator bool() const { return data_ != nullptr; }
  int64_t size() const { return size_; }

  HWY_INLINE Floats load(int64_t at) const {
    if (HWY_UNLIKELY(at + kLanes > size_)) return load_slowly(at);
    if (HWY_LIKELY(type_ == DType::kF32)) return hn::LoadU(kFloats, floats() + at);
    if (type_ == DType::kBF16) {
      const auto bits = hn::PromoteTo(kWords, hn::LoadU(kHalfWords, half_words() + at));
      return hn::BitCast(kFloats, hn::ShiftLeft<16>(bits));
    }
#if HWY_TARGET <= HWY_AVX2
    return hn::PromoteTo(kFloats, hn::BitCast(kHalves, hn::LoadU(kHalfWords, half_words() + at)));
#else
    return load_slowly(at);  // Highway's emulation of fp16 loses infinities.
#endif
  }

  HWY_INLINE void store(int64_t at, Floats value) const {
    if (HWY_UNLIKELY(at + kLanes > size_)) return store_slowly(at, value);
    if (HWY_LIKELY(type_ == DType::kF32)) return hn::StoreU(value, kFloats, floats() + at);
    if (type_ == DType::kBF16)
      return hn::StoreU(round_to_bf16(value), kHalfWords, half_words() + at);
#if HWY_TARGET <= HWY_AVX2
    hn::StoreU(hn::BitCast(kHalfWords, hn::DemoteTo(kHalves, value)), kHalfWords,
               half_words() + at);
#else
    store_slowly(at, value);
#endif
  }

  HWY_INLINE void store(int64_t at, Floats value, Write write) const {
    store(at, write == Write::kAdd ? value + load(at) : value);
  }

  /// `value` in the lanes that lie inside the row, and `filler` in the others.
  HWY_INLINE Floats inside(int64_t at, Floats value, Floats filler) const {
    if (HWY_LIKELY(at + kLanes <= size_)) return value;
    return hn::IfThenElse(hn::FirstN(kFloats, size_ - at), value, filler);
  }

  float get(int64_t at) const {
    float value = 0;
    widen(address(at), type_, &value, 1);
    return value;
  }

  /// Fills `count` floats, a whole number of vectors, with this row and then zeros.
  HWY_INLINE void widen_to(float* to, int64_t count) const {
    for (int64_t i = 0; i < count; i += kLanes) hn::StoreU(load(i), kFloats, to + i);
  }

  /// The row as floats: in place if it is fp32, or else widened into `spare`.
  HWY_INLINE const float* as_floats(float* spare) const {
    if (type_ == DType::kF32) return floats();
    widen_to(spare, round_up(size_, kLanes));
    return spare;
  }

 private:
  static constexpr hn::Rebind<hwy::float16_t, decltype(kFloats)> kHalves{};

  float* floats() const { return static_cast<float*>(data_); }
  uint16_t* half_words() const { return static_cast<uint16_t*>(data_); }
  void* address(int64_t at) const {
    if (type_ == DType::kF32) return floats() + at;
    return half_words() + at;
  }

  static HWY_INLINE hn::Vec<decltype(kHalfWords)> round_to_bf16(Floats value) {
    const auto bits = hn::BitCast(kWords, value);
    const auto is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
    const auto rounded = hn::ShiftRight<16>(bits + is_odd + hn::Set(kWords, 0x7fff));
    const auto is_nan = hn::RebindMask(kWords, hn::IsNaN(value));
    const auto result = hn::IfThenElse(is_nan, hn::Set(kWords, 0x7fc0), rounded);
    return hn::DemoteTo(kHalfWords, hn::BitCast(hn::RebindToSigned<decltype(kWords)>(), result));
  }

  // These two pass a copy, so that the row itself can stay in registers.
  HWY_INLINE Floats load_slowly(int64_t at) const { return load_lanes(*this, at); }
  HWY_INLINE void store_slowly(int64_t at, Floats value) const { store_lanes(*this, at, value); }

  static HWY_NOINLINE Floats load_lanes(Row row, int64_t at) {
    float lanes[kLanes] = {};
    if (at < row.size_) widen(row.address(at), row.type_, lanes, std::min(kLanes, row.size_ - at));
    return hn::LoadU(kFloats, lanes);
  }

  static HWY_NOINLINE void store_lanes(Row row, int64_t at, Floats value) {
    float lanes[kLanes];
    hn::StoreU(value, kFloats, lanes);
    narrow(lanes, row.address(at), row.type_, std::min(kLanes, row.size_ - at));
  }

  void* data_ = nullptr;
  DType type_ = DType::kF32;
  int64_t size_ = 0;
};

HWY_INLINE float dot(const Row& a, const Row& b) {
  Floats sum = splat(0);
  for (int64_t i = 0; i < a.size(); i += kLanes) sum = hn::MulAdd(a.load(i), b.load(i), sum);
  return sum_of(sum);
}

/// Enough work for a task to outweigh handing it out.
inline constexpr int64_t kTaskElements = 16384;

/// Calls `body(row)` for every row of a matrix, on all threads.
template <class Body>
void for_rows(CpuDevice& device, Shape shape, const Body& body) {
  const int64_t step = divide_up(kTaskElements, shape.columns);
  device.run_tasks(divide_up(shape.rows, step), 0, [&](int64_t task, float*) HWY_ATTR {
    const int64_t end = std::min(shape.rows, (task + 1) * step);
    for (int64_t row = task * step; row < end; ++row) body(row);
  });
}

/// Calls `body(first, count)` for pieces of `length` that cover a range, on all threads.
template <class Body>
void for_pieces(CpuDevice& device, int64_t size, int64_t length, const Body& body) {
  device.run_tasks(divide_up(size, length), 0, [&](int64_t task, float*) HWY_ATTR {
    body(task * length, std::min(length, size - task * length));
  });
}

/// Calls `body(row, first, count)` for runs that cover a matrix, even one of a single long row.
template <class Body>
void for_runs(CpuDevice& device, Shape shape, const Body& body) {
  const int64_t runs = divide_up(shape.columns, kTaskElements);
  const int64_t length = std::min(shape.columns, kTaskElements);
  for_rows(device, {shape.rows * runs, length}, [&](int64_t run) HWY_ATTR {
    const int64_t first = run % runs * length;
    body(run / runs, first, std::min(length, shape.columns - first));
  });
}

}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
