// DropoutDraw for a vector of groups at once. Highway includes this file once for each instruction
// set.
#if defined(MEGALITH_DROPOUT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MEGALITH_DROPOUT_INL
#undef MEGALITH_DROPOUT_INL
#else
#define MEGALITH_DROPOUT_INL
#endif

#include "kernels/cpu/vectors-inl.h"
#include "kernels/dropout.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<uint64_t> kLongs;
inline constexpr int64_t kLongLanes = hn::MaxLanes(kLongs);
using Longs = hn::Vec<decltype(kLongs)>;

/// A RandomBits for each lane. Only the low half of a lane counts.
struct LaneBits {
  Longs words[4];
};

/// random_bits() in every lane.
HWY_INLINE LaneBits random_lanes(RandomStream stream, Longs high, Longs low) {
  const auto times = [](Longs word, uint32_t factor) HWY_ATTR {
    return hn::MulEven(hn::BitCast(kWords, word), hn::Set(kWords, factor));
  };
  LaneBits bits = {{low, hn::ShiftRight<32>(low), high, hn::ShiftRight<32>(high)}};
#pragma GCC unroll 7
  for (uint64_t round = 0; round < Philox::kRounds; ++round) {
    const Longs first = times(bits.words[0], Philox::kFirstFactor);
    const Longs second = times(bits.words[2], Philox::kSecondFactor);
    const Longs low_key = hn::Set(kLongs, stream.key + round * Philox::kLowKeyStep);
    const Longs high_key = hn::Set(kLongs, (stream.key >> 32) + round * Philox::kHighKeyStep);
    bits = {{hn::Xor(hn::ShiftRight<32>(second), hn::Xor(bits.words[1], low_key)), second,
             hn::Xor(hn::ShiftRight<32>(first), hn::Xor(bits.words[3], high_key)), first}};
  }
  return bits;
}

/// The factors for 16-bit draws, one in each lane.
HWY_INLINE Floats dropout_factors(const DropoutDraw& draw, Words draws) {
  constexpr hn::RebindToSigned<decltype(kWords)> kSigned;
  const auto threshold = hn::Set(kSigned, static_cast<int32_t>(draw.threshold()));
  const auto is_dropped = hn::RebindMask(kFloats, hn::BitCast(kSigned, draws) < threshold);
  return hn::IfThenZeroElse(is_dropped, splat(draw.scale()));
}

}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
