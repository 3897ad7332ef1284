#include "kernels/activation.h"

#include "kernels/sum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/activation.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/sigmoid-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

/// x * sigmoid(u), given du/dx.
HWY_INLINE ValueAndDerivative times_sigmoid(Floats x, Floats u, Floats u_derivative) {
  const ValueAndDerivative sigmoid = sigmoid_at(u);
  return {x * sigmoid.value, hn::MulAdd(sigmoid.derivative * x, u_derivative, sigmoid.value)};
}

// 0.5 (1 + tanh(u)) = sigmoid(2u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
HWY_INLINE ValueAndDerivative gelu_tanh(Floats x) {
  constexpr float kLinear = 2 * 0.7978845608F;
  constexpr float kCubic = kLinear * 0.044715F;
  const Floats square = x * x;
  return times_sigmoid(x, x * hn::MulAdd(square, splat(kCubic), splat(kLinear)),
                       hn::MulAdd(square, splat(3 * kCubic), splat(kLinear)));
}

// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, good to 7.5e-8.
HWY_INLINE ValueAndDerivative gelu_erf(Floats x) {
  const Floats density = splat(0.3989422804F) * exponential(splat(-0.5F) * x * x);
  const Floats t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.2316419F), splat(1));
  Floats series = splat(1.330274429F);
#pragma GCC unroll 4
  for (const float coefficient : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F}) {
    series = hn::MulAdd(series, t, splat(coefficient));
  }
  const Floats tail = density * series * t;
  const Floats below = hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
  return {x * below, hn::MulAdd(x, density, below)};
}

HWY_INLINE ValueAndDerivative squared_relu(Floats x) {
  const Floats positive = hn::IfThenZeroElse(x < splat(0), x);
  return {positive * positive, positive + positive};
}

HWY_INLINE ValueAndDerivative relu(Floats x) {
  return {hn::IfThenZeroElse(x < splat(0), x), hn::IfThenElseZero(x > splat(0), splat(1))};
}

HWY_INLINE ValueAndDerivative hyperbolic_tangent(Floats x) {
  const Floats value = hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(kFloats, x));
  return {value, hn::NegMulAdd(value, value, splat(1))};
}

/// For a gated activation this is the gate's function.
HWY_INLINE ValueAndDerivative evaluate(Activation kind, Floats x) {
  if (kind == Activation::kGeluErf) return gelu_erf(x);
  if (kind == Activation::kGeluTanh || kind == Activation::kGeglu) return gelu_tanh(x);
  if (kind == Activation::kSwiglu) return times_sigmoid(x, x, splat(1));
  if (kind == Activation::kSquaredRelu) return squared_relu(x);
  return kind == Activation::kRelu ? relu(x) : hyperbolic_tangent(x);
}

/// The second half of a gated activation's input, or no row.
Row gated_half(Activation kind, const Tensor& x, int64_t token, int64_t width) {
  return inputs_per_output(kind) == 2 ? Row(x, token, width, width) : Row();
}

/// The two factors of quick GeGLU. Both keep NaN.
HWY_INLINE ValueAndDerivative clamped_gate(const GluClamp& clamp, Floats x) {
  const Floats limit = splat(clamp.bound());
  const Floats below = hn::IfThenElse(x > limit, limit, x);
  const Floats slope = splat(kQuickGeluSlope);
  const ValueAndDerivative f = times_sigmoid(below, below * slope, slope);
  return {f.value, hn::IfThenZeroElse(x > limit, f.derivative)};
}

HWY_INLINE ValueAndDerivative clamped_linear(const GluClamp& clamp, Floats x) {
  const Floats limit = splat(clamp.bound());
  const auto is_beyond = hn::Abs(x) > limit;
  const Floats within = hn::IfThenElse(is_beyond, hn::CopySign(limit, x), x);
  return {within + splat(static_cast<float>(clamp.offset)),
          hn::IfThenZeroElse(is_beyond, splat(1))};
}

void quick_geglu(CpuDevice& device, const ActivationForward& call) {
  for_rows(device, call.out.shape(), [&](int64_t token) HWY_ATTR {
    const Row out(call.out, token);
    const Row x(call.x, token, 0, out.size());
    const Row up = gated_half(call.kind, call.x, token, out.size());
    for (int64_t i = 0; i < out.size(); i += kLanes) {
      out.store(i, clamped_gate(call.clamp, x.load(i)).value *
                       clamped_linear(call.clamp, up.load(i)).value);
    }
  });
}

void activate(CpuDevice& device, const ActivationForward& call) {
  if (call.kind == Activation::kQuickGeglu) return quick_geglu(device, call);
  for_rows(device, call.out.shape(), [&](int64_t token) HWY_ATTR {
    const Row out(call.out, token);
    const Row x(call.x, token, 0, out.size());
    const Row up = gated_half(call.kind, call.x, token, out.size());
    for (int64_t i = 0; i < out.size(); i += kLanes) {
      const Floats value = evaluate(call.kind, x.load(i)).value;
      out.store(i, up ? value * up.load(i) : value);
    }
  });
}

void activate_backward(CpuDevice& device, const ActivationBackward& call) {
  for_rows(device, call.gradient_then_out.shape(), [&](int64_t token) HWY_ATTR {
    const Row out(call.gradient_then_out, token);
    const Row x(call.x_then_gradient, token, 0, out.size());
    const Row up = gated_half(call.kind, call.x_then_gradient, token, out.size());
    for (int64_t i = 0; i < out.size(); i += kLanes) {
      const Floats gradient = out.load(i);
      if (call.kind == Activation::kQuickGeglu) {
        const ValueAndDerivative gate = clamped_gate(call.clamp, x.load(i));
        const ValueAndDerivative linear = clamped_linear(call.clamp, up.load(i));
        x.store(i, gradient * linear.value * gate.derivative);
        up.store(i, gradient * gate.value * linear.derivative);
        out.store(i, gate.value * linear.value);
        continue;
      }
      const ValueAndDerivative f = evaluate(call.kind, x.load(i));
      const Floats factor = up ? up.load(i) : splat(1);
      x.store(i, gradient * factor * f.derivative);
      if (up) up.store(i, gradient * f.value);
      out.store(i, f.value * factor);
    }
  });
  if (call.bias_gradient.tensor) SumColumns{call.x_then_gradient, call.bias_gradient}.run(device);
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(ActivationForward, activate)
MEGALITH_DISPATCH(ActivationBackward, activate_backward)
}  // namespace megalith
#endif
