#include "kernels/copy.h"

#include "kernels/gpu/grid.h"

namespace megalith {
namespace {

using namespace gpu;

template <class T>
void fill(GpuDevice& device, const Tensor& tensor, float value) {
  const auto out = matrix<T>(tensor);
  for_each_group(device, tensor.shape(), [=] __device__(int64_t row, int64_t column) {
    out.store(row, column, map([&] { return value; }));
  });
}

template <class T>
void fill_normal(GpuDevice& device, const FillNormal& kernel) {
  const auto out = matrix<T>(kernel.out);
  const RandomStream stream = kernel.stream;
  const int64_t first = kernel.first;
  const int64_t row_step = kernel.row_step;
  const float stddev = kernel.stddev;
  // Numbers come in fours, and a row may start and end inside one.
  const int64_t fours = divide_up(out.columns, 4) + 1;
  for_each_thread(device, out.rows * fours, [=] __device__(int64_t task) {
    const int64_t row = task / fours;
    const int64_t row_start = first + row * row_step;
    const int64_t four = row_start / 4 + task % fours;
    const FourNormals normals = random_normals(stream, four);
    for (int i = 0; i < 4; ++i) {
      const int64_t column = four * 4 + i - row_start;
      if (column < 0 || column >= out.columns) continue;
      out.at(row, column) = static_cast<T>(stddev * normals.values[i]);
    }
  });
}

template <class From, class To>
void copy(GpuDevice& device, const Copy& kernel) {
  const auto from = matrix<From>(kernel.from);
  const auto to = matrix<To>(kernel.to.tensor);
  const bool adds = kernel.to.adds();
  const float scale = kernel.scale;
  for_each_group(device, kernel.from.shape(), [=] __device__(int64_t row, int64_t column) {
    to.write(row, column, from.load(row, column) * scale, adds);
  });
}

void fill_integers(GpuDevice& device, const Tensor& tensor, int64_t value) {
  auto* out = tensor.data<int64_t>();
  for_each_thread(device, tensor.size(), [=] __device__(int64_t i) { out[i] = value; });
}

void copy_integers(GpuDevice& device, const Copy& kernel) {
  const auto from = matrix<int64_t>(kernel.from);
  const auto to = matrix<int64_t>(kernel.to.tensor);
  const bool adds = kernel.to.adds();
  for_each_thread(device, kernel.from.size(), [=] __device__(int64_t i) {
    const int64_t row = from.rows == 1 ? 0 : i / from.columns;
    const int64_t column = i - row * from.columns;
    to.at(row, column) = (adds ? to.at(row, column) : 0) + from.at(row, column);
  });
}

}  // namespace

void Fill::run(GpuDevice& device) const {
  if (out.type() == DType::kI64) return fill_integers(device, out, static_cast<int64_t>(value));
  with_type(out.type(), [&]<class T>(T) { fill<T>(device, out, value); });
}

void FillNormal::run(GpuDevice& device) const {
  with_type(out.type(), [&]<class T>(T) { fill_normal<T>(device, *this); });
}

void Copy::run(GpuDevice& device) const {
  if (from.type() == DType::kI64) return copy_integers(device, *this);
  with_type(from.type(), [&]<class From>(From) {
    with_type(to.tensor.type(), [&]<class To>(To) { copy<From, To>(device, *this); });
  });
}

}  // namespace megalith
