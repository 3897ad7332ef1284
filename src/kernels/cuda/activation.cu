#include "kernels/activation.h"

#include "kernels/cuda/grid.h"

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

template <class T, Activation kKind>
struct Forward {
  Matrix<T> x;
  Matrix<T> second_half;  ///< Of a gated activation.
  Matrix<T> out;

  __device__ void operator()(int64_t token, int64_t column) const {
    Group values = map([](float in) { return evaluate<kKind>(in).value; }, x.load(token, column));
    if constexpr (kIsGated<kKind>) values = values * second_half.load(token, column);
    out.store(token, column, values);
  }
};

template <class T, Activation kKind>
struct Backward {
  Matrix<T> x;
  Matrix<T> second_half;
  Matrix<T> gradient_then_out;

  __device__ void operator()(int64_t token, int64_t column) const {
    Group gradient = gradient_then_out.load(token, column);
    Group values = x.load(token, column);
    Group slopes;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const Point point = evaluate<kKind>(values[i]);
      values[i] = point.value;
      slopes[i] = point.slope;
    }
    if constexpr (kIsGated<kKind>) {
      const Group second = second_half.load(token, column);
      second_half.store(token, column, gradient * values);
      gradient = gradient * second;
      values = values * second;
    }
    x.store(token, column, gradient * slopes);
    gradient_then_out.store(token, column, values);
  }
};

template <template <class, Activation> class Pass, Activation kKind>
void run_pass(CudaDevice& device, const Tensor& x, const Tensor& out) {
  const int64_t width = out.columns();
  with_type(x.type(), [&]<class T>(T) {
    const Pass<T, kKind> pass = {matrix<T>(x.column_range(0, width)),
                                 matrix<T>(x.column_range(width, x.columns() - width)),
                                 matrix<T>(out)};
    for_each_group(device, out.shape(), pass);
  });
}

template <template <class, Activation> class Pass>
void run_pass(CudaDevice& device, Activation kind, const Tensor& x, const Tensor& out) {
  switch (kind) {
    case Activation::kGeluTanh:
      return run_pass<Pass, Activation::kGeluTanh>(device, x, out);
    case Activation::kGeluErf:
      return run_pass<Pass, Activation::kGeluErf>(device, x, out);
    case Activation::kSquaredRelu:
      return run_pass<Pass, Activation::kSquaredRelu>(device, x, out);
    case Activation::kSwiglu:
      return run_pass<Pass, Activation::kSwiglu>(device, x, out);
    case Activation::kRelu:
      return run_pass<Pass, Activation::kRelu>(device, x, out);
    case Activation::kGeglu:
      return run_pass<Pass, Activation::kGeglu>(device, x, out);
    case Activation::kTanh:
      return run_pass<Pass, Activation::kTanh>(device, x, out);
  }
}

}  // namespace

void Activate::run(CudaDevice& device) const { run_pass<Forward>(device, kind, x, out); }

void ActivateBackward::run(CudaDevice& device) const {
  run_pass<Backward>(device, kind, x_then_gradient, gradient_then_out);
}

}  // namespace megalith
