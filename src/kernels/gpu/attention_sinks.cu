#include "kernels/attention_sinks.h"

#include "kernels/gpu/grid.h"

namespace megalith {
namespace {

using namespace gpu;

/// With a row for each query and head, in the order of the log-sum-exps.
template <class T>
Matrix<T> row_per_head(const Tensor& x, const Tensor& lse) {
  return matrix<T>(x.view({lse.size(), x.size() / lse.size()}));
}

template <class T>
void add_sinks(GpuDevice& device, const AddSinks& kernel) {
  const auto sinks = matrix<T>(kernel.sinks);
  const auto from = row_per_head<T>(kernel.plain_out, kernel.lse);
  const auto to = row_per_head<T>(kernel.out, kernel.lse);
  const auto* plain_lse = kernel.plain_lse.data<float>();
  auto* lse = kernel.lse.data<float>();
  for_each_group(device, {to.rows, to.columns}, [=] __device__(int64_t row, int64_t column) {
    const auto sink = static_cast<float>(sinks.at(0, row % sinks.columns));
    const float lead = plain_lse[row] - sink;
    to.store(row, column, from.load(row, column) * (1 / (1 + expf(-lead))));
    if (column == 0) lse[row] = fmaxf(plain_lse[row], sink) + log1pf(expf(-fabsf(lead)));
  });
}

template <class T>
void add_sinks_backward(GpuDevice& device, const AddSinksBackward& kernel) {
  const auto sinks = matrix<T>(kernel.sinks);
  const auto out = row_per_head<T>(kernel.out, kernel.lse);
  const auto gradient = row_per_head<T>(kernel.out_gradient, kernel.lse);
  const auto* lse = kernel.lse.data<float>();
  auto* terms = kernel.terms.data<float>();
  for_each_thread(device, out.rows, [=] __device__(int64_t row) {
    const float dot = dot_of_rows(out, gradient, row);
    terms[row] = -expf(static_cast<float>(sinks.at(0, row % sinks.columns)) - lse[row]) * dot;
  });
}

}  // namespace

void AddSinks::run(GpuDevice& device) const {
  with_type(out.type(), [&]<class T>(T) { add_sinks<T>(device, *this); });
}

void AddSinksBackward::run(GpuDevice& device) const {
  with_type(out.type(), [&]<class T>(T) { add_sinks_backward<T>(device, *this); });
}

}  // namespace megalith
