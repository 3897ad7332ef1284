#include "kernels/activation.h"

#include "kernels/cuda/to_fp8.h"

namespace megalith {
namespace {

using namespace gpu;

template <Activation kKind>
constexpr bool kIsGated = inputs_per_output(kKind) == 2;

struct Point {
  float value;
  float slope;
};

/// x * sigmoid(u), where u has this slope in x.
__device__ Point times_sigmoid(float x, float u, float u_slope) {
  const float sigmoid = 1 / (1 + expf(-u));
  return {x * sigmoid, sigmoid + x * sigmoid * (1 - sigmoid) * u_slope};
}

/// For a gated activation, the function of its first half.
template <Activation kKind>
__device__ Point evaluate(float x) {
  if constexpr (kKind == Activation::kGeluTanh || kKind == Activation::kGeglu) {
    // (1 + tanh(u)) / 2 = sigmoid(2 u), which loses nothing in the negative tail.
    constexpr float kLinear = 1.5957691216F;  // 2 sqrt(2 / pi)
    constexpr float kCubic = kLinear * 0.044715F;
    return times_sigmoid(x, x * (kLinear + kCubic * x * x), kLinear + 3 * kCubic * x * x);
  } else if constexpr (kKind == Activation::kGeluErf) {
    constexpr float kRootOfHalf = 0.7071067812F;
    constexpr float kPeakDensity = 0.3989422804F;  // 1 / sqrt(2 pi)
    const float below = 0.5F * erfcf(-kRootOfHalf * x);
    return {x * below, below + x * kPeakDensity * expf(-0.5F * x * x)};
  } else if constexpr (kKind == Activation::kSquaredRelu) {
    const float positive = x < 0 ? 0 : x;  // Keeps NaN, as fmaxf would not.
    return {positive * positive, 2 * positive};
  } else if constexpr (kKind == Activation::kRelu) {
    return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
  } else if constexpr (kKind == Activation::kTanh) {
    const float value = tanhf(x);
    return {value, 1 - value * value};
  } else {
    return times_sigmoid(x, x, 1);
  }
}

/// An activation's input, which has two halves if it is gated.
template <class T, Activation kKind>
struct Input {
  static constexpr int kHalves = kIsGated<kKind> ? 2 : 1;

  struct Backward {
    PartGroups<kHalves> gradients;
    Group out;
  };

  Matrix<T> halves[kHalves];

  explicit Input(const Tensor& x) {
    const int64_t width = x.columns() / kHalves;
    for (int i = 0; i < kHalves; ++i) halves[i] = matrix<T>(x.column_range(i * width, width));
  }

  Shape half() const { return {halves[0].rows, halves[0].columns}; }

  __device__ Group forward(int64_t token, int64_t column) const {
    Group out =
        map([](float x) { return evaluate<kKind>(x).value; }, halves[0].load(token, column));
    if constexpr (kIsGated<kKind>) out = out * halves[1].load(token, column);
    return out;
  }

  __device__ Backward backward(int64_t token, int64_t column, const Group& gradient) const {
    Group values = halves[0].load(token, column);
    Group slopes;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const Point point = evaluate<kKind>(values[i]);
      values[i] = point.value;
      slopes[i] = point.slope;
    }
    if constexpr (kIsGated<kKind>) {
      const Group second = halves[1].load(token, column);
      return {{{gradient * second * slopes, gradient * values}}, values * second};
    } else {
      return {{{gradient * slopes}}, values};
    }
  }
};

template <class T, Activation kKind>
void run_pass(CudaDevice& device, const Activate& call) {
  const Input<T, kKind> x(call.x);
  const auto out = matrix<T>(call.out);
  for_each_group(device, x.half(), [=] __device__(int64_t token, int64_t column) {
    out.store(token, column, x.forward(token, column));
  });
}

template <class T, Activation kKind>
void run_pass(CudaDevice& device, const ActivateBackward& call) {
  const Input<T, kKind> x(call.x_then_gradient);
  const auto gradient_then_out = matrix<T>(call.gradient_then_out);
  for_each_group(device, x.half(), [=] __device__(int64_t token, int64_t column) {
    const auto result = x.backward(token, column, gradient_then_out.load(token, column));
    for (int i = 0; i < Input<T, kKind>::kHalves; ++i)
      x.halves[i].store(token, column, result.gradients.of[i]);
    gradient_then_out.store(token, column, result.out);
  });
}

template <class T, Activation kKind>
void run_pass(CudaDevice& device, const ActivateToFp8& call) {
  const Input<T, kKind> x(call.x);
  const auto source = [=] __device__(int64_t token, int64_t column) {
    return PartGroups<1>{{x.forward(token, column)}};
  };
  cast_to_fp8(device, x.half(), source, call.out);
}

template <class T, Activation kKind>
void run_pass(CudaDevice& device, const ActivateBackwardToFp8& call) {
  const Input<T, kKind> x(call.x);
  const auto gradient = matrix<T>(call.out_gradient);
  const auto source = [=] __device__(int64_t token, int64_t column) {
    return x.backward(token, column, gradient.load(token, column)).gradients;
  };
  cast_to_fp8(device, x.half(), source, call.x_gradient);
}

template <class T, class Call>
void run_kind(CudaDevice& device, const Call& call) {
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
    case Activation::kTanh:
      return run_pass<T, Activation::kTanh>(device, call);
  }
}

}  // namespace

void Activate::run(CudaDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { run_kind<T>(device, *this); });
}

void ActivateBackward::run(CudaDevice& device) const {
  with_type(x_then_gradient.type(), [&]<class T>(T) { run_kind<T>(device, *this); });
}

void ActivateToFp8::run(CudaDevice& device) const { run_kind<Bf16>(device, *this); }

void ActivateBackwardToFp8::run(CudaDevice& device) const { run_kind<Bf16>(device, *this); }

}  // namespace megalith
