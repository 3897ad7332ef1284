#include "kernels/norm.h"

#include "kernels/cuda/reduce.h"
#include "kernels/cuda/to_fp8.h"
#include "kernels/sum.h"

namespace megalith {
namespace {

using namespace gpu;

/// A token's features with the mean taken off, and scaled to unit variance.
template <class T>
struct Normalized {
  Matrix<T> x;
  Matrix<float> statistics;

  __device__ Group operator()(int64_t token, int64_t column) const {
    return (x.load(token, column) - statistics.at(token, 0)) * statistics.at(token, 1);
  }
};

struct Statistics {
  float mean;
  float scale;
};

/// A warp takes a token, and finds it in the cache on its later passes.
template <class T>
struct Normalizer {
  Matrix<T> x;
  Matrix<T> gain;
  Matrix<T> bias;
  Matrix<float> statistics;
  bool centres;
  float epsilon;

  explicit Normalizer(const Norm& kernel)
      : x(matrix<T>(kernel.x)),
        gain(matrix<T>(kernel.gain)),
        bias(matrix<T>(kernel.bias)),
        statistics(matrix<float>(kernel.statistics)),
        centres(kernel.kind == NormKind::kLayer),
        epsilon(kernel.epsilon) {}

  /// Writes them too.
  __device__ Statistics measure(int64_t token) const {
    const auto width = static_cast<float>(x.columns);
    const auto values = [&](int64_t column) { return x.load(token, column); };
    const float mean = centres ? sum_row(x.columns, values) / width : 0;
    const float squares = sum_row(x.columns, [&](int64_t column) {
      const Group centred = x.load(token, column, mean) - mean;
      return centred * centred;
    });
    const float scale = 1 / sqrtf(squares / width + epsilon);
    if (lane() == 0) {
      statistics.at(token, 0) = mean;
      statistics.at(token, 1) = scale;
    }
    return {mean, scale};
  }

  __device__ Group out(int64_t token, int64_t column, Statistics of) const {
    const Group scaled = (x.load(token, column) - of.mean) * of.scale * gain.load(0, column);
    return bias ? scaled + bias.load(0, column) : scaled;
  }
};

template <class T>
void normalize(CudaDevice& device, const Norm& kernel) {
  const Normalizer<T> norm(kernel);
  const auto out = matrix<T>(kernel.out);
  for_each_warp(device, out.rows, [=] __device__(int64_t token) {
    const Statistics statistics = norm.measure(token);
    walk_row(out.columns,
             [&](int64_t at) { out.store(token, at, norm.out(token, at, statistics)); });
  });
}

void normalize_to_fp8(CudaDevice& device, const NormToFp8& kernel) {
  const Normalizer<Bf16> norm(kernel.norm);
  const auto largest = [=] __device__(int64_t token) {
    const Statistics statistics = norm.measure(token);
    return largest_in_row(norm.x.columns, [&](int64_t column) {
      return PartGroups<1>{{norm.out(token, column, statistics)}};
    });
  };
  const auto source = [=] __device__(int64_t token, int64_t column) {
    const Statistics statistics = {norm.statistics.at(token, 0), norm.statistics.at(token, 1)};
    return PartGroups<1>{{norm.out(token, column, statistics)}};
  };
  choose_fp8_scale(device, norm.x.rows, largest, kernel.out);
  write_fp8(device, kernel.norm.x.shape(), source, kernel.out);
}

template <class T>
void sum_gain_gradient(CudaDevice& device, const NormBackward& kernel) {
  const Normalized<T> normalized = {matrix<T>(kernel.x), matrix<float>(kernel.statistics)};
  const auto gradient = matrix<T>(kernel.out_gradient);
  const auto term = [=] __device__(int64_t token, int64_t column) {
    return gradient.load(token, column) * normalized(token, column);
  };
  sum_columns(device, kernel.x.shape(), term, kernel.gain_gradient);
}

/// With n the normalized x and g = out_gradient * gain: scale * (g - mean(g) - n * mean(g * n)).
/// RMSNorm has no mean(g).
template <class T>
void write_x_gradient(CudaDevice& device, const NormBackward& kernel) {
  const Normalized<T> normalized = {matrix<T>(kernel.x), matrix<float>(kernel.statistics)};
  const auto gain = matrix<T>(kernel.gain);
  const auto gradient = matrix<T>(kernel.out_gradient);
  const auto out = matrix<T>(kernel.x_gradient.tensor);
  const bool adds = kernel.x_gradient.adds();
  const bool centres = kernel.kind == NormKind::kLayer;
  for_each_warp(device, out.rows, [=] __device__(int64_t token) {
    const auto gained = [&](int64_t at) { return gradient.load(token, at) * gain.load(0, at); };
    float plain = 0;
    float weighted = 0;
    walk_row(out.columns, [&](int64_t column) {
      const Group group = gained(column);
      plain += sum(group);
      weighted += sum(group * normalized(token, column));
    });
    const auto width = static_cast<float>(out.columns);
    const float mean = centres ? reduce_lanes(plain, Plus{}) / width : 0;
    const float slope = reduce_lanes(weighted, Plus{}) / width;
    const float scale = normalized.statistics.at(token, 1);
    walk_row(out.columns, [&](int64_t column) {
      const Group centred = gained(column) - mean;
      out.write(token, column, (centred - normalized(token, column) * slope) * scale, adds);
    });
  });
}

}  // namespace

void Norm::run(CudaDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { normalize<T>(device, *this); });
}

void NormToFp8::run(CudaDevice& device) const { normalize_to_fp8(device, *this); }

void NormBackward::run(CudaDevice& device) const {
  if (bias_gradient.tensor) SumColumns{out_gradient, bias_gradient}.run(device);
  with_type(x.type(), [&]<class T>(T) {
    sum_gain_gradient<T>(device, *this);
    write_x_gradient<T>(device, *this);
  });
}

}  // namespace megalith
