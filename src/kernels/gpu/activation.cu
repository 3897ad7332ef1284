#include "kernels/activation.h"

#include "kernels/gpu/slabs.h"
#include "kernels/gpu/to_fp8.h"

namespace megalith {
namespace {

using namespace gpu;

template <Activation kKind>
constexpr bool kIsGated = inputs_per_output(kKind) == 2;

struct ValueAndDerivative {
  float value;
  float derivative;
};

/// x * sigmoid(u), given -u * log2(e) and the slope of u in x.
__device__ ValueAndDerivative times_sigmoid(float x, float exponent, float u_derivative) {
  const float odds = fast_exp2(exponent);
  const float sigmoid = fast_reciprocal(1 + odds);
  // 1 - sigmoid without cancellation. fminf drops the NaN that infinite odds give.
  const float complement = fminf(odds * sigmoid, 1);
  const float value = x * sigmoid;
  return {value, fmaf(value * complement, u_derivative, sigmoid)};
}

/// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, as on the CPU.
__device__ ValueAndDerivative gelu_erf(float x) {
  constexpr float kPeakDensity = 0.3989422804F;  // 1 / sqrt(2 pi)
  const float density = kPeakDensity * fast_exp2(-0.5F * kLog2OfE * x * x);
  const float t = fast_reciprocal(fmaf(fabsf(x), 0.2316419F, 1));
  float series = fmaf(1.330274429F, t, -1.821255978F);
  series = fmaf(fmaf(fmaf(series, t, 1.781477937F), t, -0.356563782F), t, 0.319381530F) * t;
  const float below = x < 0 ? density * series : fmaf(-density, series, 1);
  return {x * below, fmaf(x, density, below)};
}

/// For a gated activation, the function of its first half. Fused multiply-adds are spelled out, so
/// that every kernel rounds alike.
template <Activation kKind>
__device__ ValueAndDerivative evaluate(float x, [[maybe_unused]] float limit) {
  if constexpr (kKind == Activation::kGeluTanh || kKind == Activation::kGeglu) {
    // (1 + tanh(u)) / 2 = sigmoid(2 u), which loses nothing in the negative tail.
    constexpr float kLinear = 1.5957691216F;  // 2 sqrt(2 / pi)
    constexpr float kCubic = kLinear * 0.044715F;
    const float square = x * x;
    return times_sigmoid(x, x * fmaf(square, -kLog2OfE * kCubic, -kLog2OfE * kLinear),
                         fmaf(square, 3 * kCubic, kLinear));
  } else if constexpr (kKind == Activation::kGeluErf) {
    return gelu_erf(x);
  } else if constexpr (kKind == Activation::kSquaredRelu) {
    const float positive = x < 0 ? 0 : x;  // Keeps NaN, as fmaxf would not.
    return {positive * positive, 2 * positive};
  } else if constexpr (kKind == Activation::kRelu) {
    return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
  } else if constexpr (kKind == Activation::kQuickGeglu) {
    const float below = x > limit ? limit : x;
    const ValueAndDerivative f =
        times_sigmoid(below, -kLog2OfE * kQuickGeluSlope * below, kQuickGeluSlope);
    return {f.value, x > limit ? 0 : f.derivative};
  } else if constexpr (kKind == Activation::kTanh) {
    const float value = tanhf(x);
    return {value, fmaf(-value, value, 1)};
  } else {
    return times_sigmoid(x, -kLog2OfE * x, 1);
  }
}

/// An activation's input, which has two halves if it is gated.
template <class T, Activation kKind>
struct Input {
  static constexpr int kHalves = kIsGated<kKind> ? 2 : 1;

  struct Fetched {
    Packed<T> of[kHalves];
  };

  struct Backward {
    PartGroups<kHalves> gradients;
    Group out;
  };

  Matrix<T> halves[kHalves];
  float limit;
  float offset;

  Input(const Tensor& x, const GluClamp& clamp)
      : limit(clamp.bound()), offset(static_cast<float>(clamp.offset)) {
    const int64_t width = x.columns() / kHalves;
    for (int i = 0; i < kHalves; ++i) halves[i] = matrix<T>(x.column_range(i * width, width));
  }

  Shape half() const { return {halves[0].rows, halves[0].columns}; }

  __device__ Fetched fetch(int64_t token, int64_t column) const {
    Fetched x;
#pragma unroll
    for (int i = 0; i < kHalves; ++i) x.of[i] = halves[i].fetch(token, column);
    return x;
  }

  /// The factor that the second half gives.
  __device__ Group linear(Group second) const {
    if constexpr (kKind == Activation::kQuickGeglu) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i)
        second[i] = (fabsf(second[i]) > limit ? copysignf(limit, second[i]) : second[i]) + offset;
    }
    return second;
  }

  __device__ Group through_linear([[maybe_unused]] const Group& second, Group gradient) const {
    if constexpr (kKind == Activation::kQuickGeglu) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) gradient[i] = fabsf(second[i]) > limit ? 0 : gradient[i];
    }
    return gradient;
  }

  __device__ Group forward(const Fetched& x) const {
    Group out = x.of[0].unpack();
#pragma unroll
    for (int i = 0; i < kGroup; ++i) out[i] = evaluate<kKind>(out[i], limit).value;
    if constexpr (kIsGated<kKind>) out = out * linear(x.of[1].unpack());
    return out;
  }

  __device__ Backward backward(const Fetched& x, const Group& gradient) const {
    Group values = x.of[0].unpack();
    Group derivatives;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const ValueAndDerivative f = evaluate<kKind>(values[i], limit);
      values[i] = f.value;
      derivatives[i] = f.derivative;
    }
    if constexpr (kIsGated<kKind>) {
      const Group second = x.of[1].unpack();
      const Group factor = linear(second);
      return {{{gradient * factor * derivatives, through_linear(second, gradient * values)}},
              values * factor};
    } else {
      return {{{gradient * derivatives}}, values};
    }
  }
};

template <class T, Activation kKind>
struct ForwardPass {
  using X = Input<T, kKind>;

  X x;
  Matrix<T> out;

  __device__ auto fetch(int64_t token, int64_t column) const { return x.fetch(token, column); }
  __device__ void finish(int64_t token, int64_t column, const typename X::Fetched& fetched) const {
    out.store(token, column, x.forward(fetched));
  }
};

template <class T, Activation kKind>
struct BackwardPass {
  using X = Input<T, kKind>;

  struct Fetched {
    typename X::Fetched x;
    Packed<T> gradient;
  };

  X x;
  Matrix<T> gradient_then_out;

  __device__ Fetched fetch(int64_t token, int64_t column) const {
    return {x.fetch(token, column), gradient_then_out.fetch(token, column)};
  }

  /// Returns x's gradient as it is stored.
  __device__ auto finish(int64_t token, int64_t column, const Fetched& fetched) const {
    auto result = x.backward(fetched.x, fetched.gradient.unpack());
    gradient_then_out.store(token, column, result.out);
#pragma unroll
    for (int i = 0; i < X::kHalves; ++i) {
      const auto packed = Packed<T>::of(result.gradients.of[i]);
      x.halves[i].put(token, column, packed);
      result.gradients.of[i] = packed.unpack();
    }
    return result.gradients;
  }
};

template <class T, Activation kKind>
void run_pass(GpuDevice& device, const ActivationForward& call) {
  const Input<T, kKind> x(call.x, call.clamp);
  walk_matrix(device, x.half(), ForwardPass<T, kKind>{x, matrix<T>(call.out)});
}

template <class T, Activation kKind>
void run_pass(GpuDevice& device, const ActivationBackward& call) {
  const Input<T, kKind> x(call.x_then_gradient, call.clamp);
  const auto sums_of = [&](int part) {
    const auto& [sums, write] = call.bias_gradient;
    const int64_t width = x.half().columns;
    return sums && part < x.kHalves ? Destination{sums.column_range(part * width, width), write}
                                    : Destination();
  };
  walk_matrix(device, x.half(), BackwardPass<T, kKind>{x, matrix<T>(call.gradient_then_out)},
              {sums_of(0), sums_of(1)});
}

template <class T, Activation kKind>
void run_pass(GpuDevice& device, const ActivationToFp8& call) {
  const Input<T, kKind> x(call.x, call.clamp);
  const auto source = [=] __device__(int64_t token, int64_t column) {
    return PartGroups<1>{{x.forward(x.fetch(token, column))}};
  };
  cast_to_fp8(device, x.half(), source, call.out);
}

template <class T, Activation kKind>
void run_pass(GpuDevice& device, const ActivationBackwardToFp8& call) {
  const Input<T, kKind> x(call.x, call.clamp);
  const auto gradient = matrix<T>(call.out_gradient);
  const auto source = [=] __device__(int64_t token, int64_t column) {
    const auto fetched = x.fetch(token, column);
    return x.backward(fetched, gradient.load(token, column)).gradients;
  };
  cast_to_fp8(device, x.half(), source, call.x_gradient);
}

template <class T, class Call>
void run_kind(GpuDevice& device, const Call& call) {
  switch (call.kind) {
    case Activation::kGeluTanh:
      return run_pass<T, Activation::kGeluTanh>(device, call);
    case Activation::kGeluErf:
      return run_pass<T, Activation::kGeluErf>(device, call);
    case Activation::kSquaredRelu:
      return run_pass<T, Activation::kSquaredRelu>(device, call);
    case Activation::kSwiglu:
      return run_pass<T, Activation::kSwiglu>(device, call);
    case Activation::kRelu:
      return run_pass<T, Activation::kRelu>(device, call);
    case Activation::kGeglu:
      return run_pass<T, Activation::kGeglu>(device, call);
    case Activation::kQuickGeglu:
      return run_pass<T, Activation::kQuickGeglu>(device, call);
    case Activation::kTanh:
      return run_pass<T, Activation::kTanh>(device, call);
  }
}

}  // namespace

void ActivationForward::run(GpuDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { run_kind<T>(device, *this); });
}

void ActivationBackward::run(GpuDevice& device) const {
  with_type(x_then_gradient.type(), [&]<class T>(T) { run_kind<T>(device, *this); });
}

void ActivationToFp8::run(GpuDevice& device) const {
  with_fp8([&]<class T>(T) { run_kind<T>(device, *this); });
}

void ActivationBackwardToFp8::run(GpuDevice& device) const {
  with_fp8([&]<class T>(T) { run_kind<T>(device, *this); });
}

}  // namespace megalith
