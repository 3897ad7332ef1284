#include "kernels/gate.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gate.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/sigmoid-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

HWY_INLINE ValueAndDerivative factor_at(GateKind kind, Floats gate) {
  return kind == GateKind::kSilu ? silu_at(gate) : sigmoid_at(gate);
}

void gate_forward(CpuDevice& device, const Gate& call) {
  for_rows(device, call.x.shape(), [&](int64_t token) HWY_ATTR {
    const Row x(call.x, token);
    const Row gate(call.gate, token);
    const Row out(call.out, token);
    for (int64_t i = 0; i < x.size(); i += kLanes)
      out.store(i, x.load(i) * factor_at(call.kind, gate.load(i)).value);
  });
}

void gate_backward(CpuDevice& device, const GateBackward& call) {
  for_rows(device, call.x.shape(), [&](int64_t token) HWY_ATTR {
    const Row x(call.x, token);
    const Row gate(call.gate, token);
    const Row out_gradient(call.out_gradient, token);
    const Row x_gradient(call.x_gradient, token);
    const Row gate_gradient(call.gate_gradient, token);
    for (int64_t i = 0; i < x.size(); i += kLanes) {
      const ValueAndDerivative factor = factor_at(call.kind, gate.load(i));
      const Floats gradient = out_gradient.load(i);
      x_gradient.store(i, gradient * factor.value);
      gate_gradient.store(i, gradient * x.load(i) * factor.derivative);
    }
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(Gate, gate_forward)
MEGALITH_DISPATCH(GateBackward, gate_backward)
}  // namespace megalith
#endif
