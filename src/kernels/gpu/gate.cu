#include "kernels/gate.h"

#include "kernels/gpu/grid.h"
#include "kernels/gpu/sigmoid.h"

namespace megalith {
namespace {

using namespace gpu;

template <class T>
void gate_forward(GpuDevice& device, const Gate& call) {
  const auto x = matrix<T>(call.x);
  const auto gate = matrix<T>(call.gate);
  const auto out = matrix<T>(call.out);
  const bool is_silu = call.kind == GateKind::kSilu;
  for_each_group(device, call.x.shape(), [=] __device__(int64_t row, int64_t column) {
    const Group g = gate.load(row, column);
    out.store(row, column, x.load(row, column) * (is_silu ? silu_of(g) : sigmoid_of(g)));
  });
}

template <class T>
void gate_backward(GpuDevice& device, const GateBackward& call) {
  const auto x = matrix<T>(call.x);
  const auto gate = matrix<T>(call.gate);
  const auto out_gradient = matrix<T>(call.out_gradient);
  const auto x_gradient = matrix<T>(call.x_gradient);
  const auto gate_gradient = matrix<T>(call.gate_gradient);
  const bool is_silu = call.kind == GateKind::kSilu;
  for_each_group(device, call.x.shape(), [=] __device__(int64_t row, int64_t column) {
    const Group g = gate.load(row, column);
    const Group gradient = out_gradient.load(row, column);
    const Group derivative = is_silu ? silu_derivative(g) : sigmoid_derivative(g);
    x_gradient.store(row, column, gradient * (is_silu ? silu_of(g) : sigmoid_of(g)));
    gate_gradient.store(row, column, gradient * x.load(row, column) * derivative);
  });
}

}  // namespace

void Gate::run(GpuDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { gate_forward<T>(device, *this); });
}

void GateBackward::run(GpuDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { gate_backward<T>(device, *this); });
}

}  // namespace megalith
