#include "kernels/norm.h"

#include "kernels/gpu/reduce.h"
#include "kernels/gpu/slabs.h"
#include "kernels/gpu/to_fp8.h"

namespace megalith {
namespace {

using namespace gpu;

struct Statistics {
  float mean;
  float scale;
};

/// The weight plus its offset, and zeros past the end of the row.
template <class T>
__device__ Group load_weight(const Matrix<T>& weight, int64_t column, float offset) {
  return weight.load(0, column, -offset) - (-offset);
}

/// A warp takes a token. Its later passes read the row from the cache.
template <class T>
struct Normalizer {
  Matrix<T> x;
  Matrix<T> weight;
  Matrix<T> bias;
  Matrix<float> statistics;
  bool centres;
  float epsilon;
  float weight_offset;

  explicit Normalizer(const Norm& kernel)
      : x(matrix<T>(kernel.x)),
        weight(matrix<T>(kernel.weight)),
        bias(matrix<T>(kernel.bias)),
        statistics(matrix<float>(kernel.statistics)),
        centres(kernel.kind == NormKind::kLayer),
        epsilon(kernel.epsilon),
        weight_offset(kernel.weight_offset) {}

  /// Also stores them in `statistics`.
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
    const Group scaled =
        (x.load(token, column) - of.mean) * of.scale * load_weight(weight, column, weight_offset);
    return bias ? scaled + bias.load(0, column) : scaled;
  }
};

template <class T>
void normalize(GpuDevice& device, const Norm& kernel) {
  const Normalizer<T> norm(kernel);
  const auto out = matrix<T>(kernel.out);
  for_each_warp(device, out.rows, [=] __device__(int64_t token) {
    const Statistics statistics = norm.measure(token);
    walk_row(out.columns,
             [&](int64_t at) { out.store(token, at, norm.out(token, at, statistics)); });
  });
}

template <class T>
void normalize_to_fp8(GpuDevice& device, const NormToFp8& kernel) {
  const Normalizer<T> norm(kernel.norm);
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

/// With n the normalized x and g = out_gradient * weight, x's gradient is
/// scale * (g - mean(g) - n * mean(g * n)). RMSNorm has no mean(g).
template <class T>
struct NormGradient {
  struct Fetched {
    Packed<T> x;
    Packed<T> out_gradient;
    Statistics statistics;

    __device__ Group normalized() const {
      return (x.unpack() - statistics.mean) * statistics.scale;
    }
  };

  Matrix<T> x, weight, out_gradient, x_gradient;
  Matrix<float> statistics;
  bool adds;
  float weight_offset;
  float2 mean_factors;  ///< Turn the sums of g and of g * n into the two means.

  explicit NormGradient(const NormBackward& kernel)
      : x(matrix<T>(kernel.x)),
        weight(matrix<T>(kernel.weight)),
        out_gradient(matrix<T>(kernel.out_gradient)),
        x_gradient(matrix<T>(kernel.x_gradient.tensor)),
        statistics(matrix<float>(kernel.statistics)),
        adds(kernel.x_gradient.adds()),
        weight_offset(kernel.weight_offset) {
    const float share = 1 / static_cast<float>(x.columns);
    mean_factors = {kernel.kind == NormKind::kLayer ? share : 0, share};
  }

  __device__ Fetched fetch(int64_t token, int64_t column) const {
    return {x.fetch(token, column),
            out_gradient.fetch(token, column),
            {statistics.at(token, 0), statistics.at(token, 1)}};
  }

  /// The terms of the weight gradient and of the bias gradient.
  __device__ static PartGroups<2> finish(int64_t, int64_t, const Fetched& fetched) {
    const Group gradient = fetched.out_gradient.unpack();
    return {{gradient * fetched.normalized(), gradient}};
  }

  __device__ static float2 row_terms(const Group& g, const Group& n) {
    return {sum(g), sum(g * n)};
  }

  __device__ Group of_x(const Group& g, const Group& n, float2 row_sums, float scale) const {
    return (g - row_sums.x * mean_factors.x - n * (row_sums.y * mean_factors.y)) * scale;
  }
};

/// All three gradients from one reading. A block takes a slab, a row at a time, and a thread keeps
/// one group of the row in its registers.
template <class T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    norm_backward(NormGradient<T> norm, Slabs slabs) {
  const int64_t slab = block_in_grid();
  const int64_t column = int64_t{kGroup} * thread_in_block();
  const bool has_group = column < norm.x.columns;
  const Packed<T> weight = has_group ? norm.weight.fetch(0, column) : Packed<T>{};
  PartGroups<2> totals = {};
  for (int64_t token = slabs.first_row(slab); token < slabs.end_row(slab); ++token) {
    typename NormGradient<T>::Fetched fetched = {};
    Packed<T> before = {};
    if (has_group) fetched = norm.fetch(token, column);
    if (has_group && norm.adds) before = norm.x_gradient.fetch(token, column);
    const PartGroups<2> terms = norm.finish(token, column, fetched);
    totals = {{totals.of[0] + terms.of[0], totals.of[1] + terms.of[1]}};
    const Group g = fetched.out_gradient.unpack() * (weight.unpack() - (-norm.weight_offset));
    const Group n = fetched.normalized();
    const float2 row_sums = reduce_block(norm.row_terms(g, n), Plus{});
    const Group result = norm.of_x(g, n, row_sums, fetched.statistics.scale) + before.unpack();
    if (has_group) norm.x_gradient.store(token, column, result);
  }
  if (!has_group) return;
  slabs.sums(0, slab, column) = Packed<float>::of(totals.of[0]);
  if (slabs.parts() > 1) slabs.sums(1, slab, column) = Packed<float>::of(totals.of[1]);
}

/// For rows that no block can hold. A warp takes a token, and its second pass hits the cache.
template <class T>
void write_wide_x_gradient(GpuDevice& device, const NormGradient<T>& norm) {
  for_each_warp(device, norm.x.rows, [=] __device__(int64_t token) {
    float2 row_sums = {};
    walk_row(norm.x.columns, [&](int64_t column) {
      const auto fetched = norm.fetch(token, column);
      const Group g =
          fetched.out_gradient.unpack() * load_weight(norm.weight, column, norm.weight_offset);
      row_sums = Plus{}(row_sums, norm.row_terms(g, fetched.normalized()));
    });
    row_sums = reduce_lanes(row_sums, Plus{});
    walk_row(norm.x.columns, [&](int64_t column) {
      const auto fetched = norm.fetch(token, column);
      const Group g =
          fetched.out_gradient.unpack() * load_weight(norm.weight, column, norm.weight_offset);
      const Group result = norm.of_x(g, fetched.normalized(), row_sums, fetched.statistics.scale);
      norm.x_gradient.write(token, column, result, norm.adds);
    });
  });
}

template <class T>
void normalize_backward(GpuDevice& device, const NormBackward& kernel) {
  const NormGradient<T> norm(kernel);
  const Shape shape = kernel.x.shape();
  const ColumnSums sums = {kernel.weight_gradient, kernel.bias_gradient};
  const int64_t threads = round_up(divide_up(shape.columns, kGroup), kWarp);
  if (threads > kMaxBlockThreads) {
    walk_matrix(device, shape, norm, sums);
    return write_wide_x_gradient(device, norm);
  }
  // Each thread writes two groups of sums. The limit is still enough threads to fill an H100.
  constexpr int64_t kMaxThreadsInGrid = kMaxSlabSums / kGroup / 2;
  constexpr int64_t kMinSlabRows = 8;
  const int64_t slab_rows = divide_up(shape.rows, kMaxThreadsInGrid / threads);
  const Slabs slabs(device, shape, std::max(kMinSlabRows, slab_rows), sums);
  launch_grid<norm_backward<T>>(device, {slabs.count(), static_cast<int>(threads)}, norm, slabs);
  slabs.join(device, sums);
}

}  // namespace

void Norm::run(GpuDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { normalize<T>(device, *this); });
}

void NormToFp8::run(GpuDevice& device) const {
  with_fp8([&]<class T>(T) { normalize_to_fp8<T>(device, *this); });
}

void NormBackward::run(GpuDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { normalize_backward<T>(device, *this); });
}

}  // namespace megalith
