#include "kernels/convolution.h"

#include "kernels/gpu/sigmoid.h"
#include "kernels/gpu/slabs.h"

namespace megalith {
namespace {

using namespace gpu;

/// The weighted sum of x's rows up to a token, or if it `looks_ahead` of those from the token on.
template <class T>
struct Convolver {
  Matrix<T> x;
  Matrix<T> weight;
  SegmentFinder segments;
  bool looks_ahead;

  __device__ Group operator()(int64_t token, int64_t column) const {
    const int64_t last_tap = weight.rows - 1;
    const int64_t reach = smaller(
        last_tap, looks_ahead ? segments.tokens_after(token) : segments.tokens_before(token));
    Group total = {};
    for (int64_t lag = 0; lag <= reach; ++lag) {
      total = total + weight.load(last_tap - lag, column) *
                          x.load(looks_ahead ? token + lag : token - lag, column);
    }
    return total;
  }
};

template <class T>
Convolver<T> convolver(const ConvolutionOperands& operands, const Tensor& x, bool looks_ahead) {
  return {matrix<T>(x), matrix<T>(operands.weight), SegmentFinder(operands.segments), looks_ahead};
}

/// The terms of one tap's gradient, as a pass of walk_matrix().
template <class T>
struct TapTerms {
  Matrix<T> x;
  Matrix<T> gradient;
  SegmentFinder segments;
  int64_t lag;

  __device__ Group fetch(int64_t token, int64_t column) const {
    if (segments.tokens_before(token) < lag) return {};
    return x.load(token - lag, column) * gradient.load(token, column);
  }

  __device__ PartGroups<1> finish(int64_t, int64_t, const Group& terms) const { return {{terms}}; }
};

template <class T>
void convolution(GpuDevice& device, const CausalConvolution& call) {
  const Convolver<T> convolve = convolver<T>(call.operands, call.operands.x, /*looks_ahead=*/false);
  const auto out = matrix<T>(call.out);
  for_each_group(device, call.out.shape(), [=] __device__(int64_t token, int64_t column) {
    out.store(token, column, silu_of(convolve(token, column)));
  });
}

template <class T>
void convolution_backward(GpuDevice& device, const CausalConvolutionBackward& call) {
  const Shape shape = call.out_gradient.shape();
  const Convolver<T> convolve = convolver<T>(call.operands, call.operands.x, /*looks_ahead=*/false);
  const auto gradient = matrix<T>(call.out_gradient);
  for_each_group(device, shape, [=] __device__(int64_t token, int64_t column) {
    const Group derivative = silu_derivative(convolve(token, column));
    gradient.store(token, column, gradient.load(token, column) * derivative);
  });

  const Convolver<T> convolve_ahead =
      convolver<T>(call.operands, call.out_gradient, /*looks_ahead=*/true);
  const auto x_gradient = matrix<T>(call.x_gradient);
  for_each_group(device, shape, [=] __device__(int64_t token, int64_t column) {
    x_gradient.store(token, column, convolve_ahead(token, column));
  });

  const Destination& sums = call.weight_gradient;
  for (int64_t tap = 0; tap < sums.tensor.rows(); ++tap) {
    const TapTerms<T> terms{convolve.x, gradient, convolve.segments, sums.tensor.rows() - 1 - tap};
    const Destination row{sums.tensor.row_range(tap, 1), sums.write};
    walk_matrix(device, shape, terms, {row});
  }
}

}  // namespace

void CausalConvolution::run(GpuDevice& device) const {
  with_type(out.type(), [&]<class T>(T) { convolution<T>(device, *this); });
}

void CausalConvolutionBackward::run(GpuDevice& device) const {
  with_type(x_gradient.type(), [&]<class T>(T) { convolution_backward<T>(device, *this); });
}

}  // namespace megalith
