// Totals over a flat range: fp32 within a short run, and fp64 from there on, in an order that
// depends on the size alone.
#if defined(MEGALITH_TOTALS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MEGALITH_TOTALS_INL
#undef MEGALITH_TOTALS_INL
#else
#define MEGALITH_TOTALS_INL
#endif

#include <array>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {

/// `terms(first, count)` gives an array of kSums sums, and then any maxima, for one run. They are
/// added to `totals`, unless that is null.
template <size_t kSums, class Terms>
void add_to_totals(CpuDevice& device, int64_t size, double* totals, const Terms& terms) {
  constexpr size_t kCount = std::tuple_size_v<decltype(terms(0, 0))>;
  constexpr int64_t kRun = 64 * kLanes;
  constexpr int64_t kMaxParts = 256;
  const auto combine = [](double* into, const auto& more) {
    for (size_t i = 0; i < kCount; ++i) {
      into[i] = i < kSums ? into[i] + more[i] : std::max<double>(into[i], more[i]);
    }
  };
  const int64_t length = round_up(divide_up(size, kMaxParts), kTaskElements);
  std::array<double, kCount> parts[kMaxParts];
  for_pieces(device, size, length, [&](int64_t first, int64_t count) HWY_ATTR {
    std::array<double, kCount> part{};
    for (int64_t i = 0; i < count; i += kRun) {
      combine(part.data(), terms(first + i, std::min(kRun, count - i)));
    }
    parts[first / length] = part;
  });
  if (totals == nullptr) return;
  for (int64_t i = 0; i < divide_up(size, length); ++i) combine(totals, parts[i]);
}

}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
