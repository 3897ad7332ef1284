// CapFunction for vectors. Highway includes this file once for each instruction set.
#if defined(MEGALITH_SOFT_CAP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MEGALITH_SOFT_CAP_INL
#undef MEGALITH_SOFT_CAP_INL
#else
#define MEGALITH_SOFT_CAP_INL
#endif

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {

/// Keeps NaN, which Highway's tanh does not.
HWY_INLINE Floats soft_capped(Floats x, float cap) {
  return hn::IfThenElse(hn::IsNaN(x), x, splat(cap) * hn::Tanh(kFloats, x * splat(1 / cap)));
}

HWY_INLINE Floats soft_cap_derivative(Floats capped, float cap) {
  const Floats tanh = capped * splat(1 / cap);
  return hn::Max(hn::NegMulAdd(tanh, tanh, splat(1)), splat(0));
}

}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
