// The sigmoid and SiLU of a vector. Highway includes this file once for each instruction set.
#if defined(MEGALITH_SIGMOID_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MEGALITH_SIGMOID_INL
#undef MEGALITH_SIGMOID_INL
#else
#define MEGALITH_SIGMOID_INL
#endif

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {

/// A forward pass ignores the derivative, and the compiler then removes its computation.
struct ValueAndDerivative {
  Floats value;
  Floats derivative;
};

/// It computes e^-|x|, which cannot overflow.
HWY_INLINE ValueAndDerivative sigmoid_at(Floats x) {
  const Floats odds = exponential(hn::Neg(hn::Abs(x)));
  const Floats upper = splat(1) / (splat(1) + odds);
  const Floats lower = odds * upper;
  return {hn::IfThenElse(x < splat(0), lower, upper), upper * lower};
}

HWY_INLINE ValueAndDerivative silu_at(Floats x) {
  const ValueAndDerivative sigmoid = sigmoid_at(x);
  return {x * sigmoid.value, hn::MulAdd(x, sigmoid.derivative, sigmoid.value)};
}

}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
