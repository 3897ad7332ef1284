#include "kernels/activation.h"

#include "base/error.h"
#include "device/cpu/cpu_device.h"
#include "kernels/operands.h"
#include "kernels/sum.h"

namespace megalith {

using namespace operand_rules;

namespace {

bool activates(Activation kind, const Tensor& x, const Tensor& out) {
  return is_real(out) && is(x, out.type(), {out.rows(), out.columns() * inputs_per_output(kind)});
}

template <class Cpu>
void activate_then_cast(Cpu& device, const ActivationToFp8& call) {
  const Tensor active = device.empty(kBF16, activated_shape(call.kind, call.x));
  ActivationForward{call.kind, call.x, active, call.clamp}.run(device);
  ToFp8{active, call.out}.run(device);
}

}  // namespace

void ActivationForward::check() const {
  expect(activates(kind, x, out), "ActivationForward's widths agree");
}

void ActivationForward::run(DryDevice& device) const { device.count_launch(bytes(x, out)); }

void ActivationBackward::check() const {
  expect(activates(kind, x_then_gradient, gradient_then_out), "ActivationBackward's widths agree");
  expect(!bias_gradient.tensor || spans(bias_gradient.tensor, kF32, x_then_gradient),
         "ActivationBackward sums into one fp32 row");
}

void ActivationBackward::run(DryDevice& device) const {
  device.count_launch(2 * bytes(x_then_gradient, gradient_then_out));
  if (bias_gradient.tensor && device.kind() == DeviceKind::kCpu)
    SumColumns{x_then_gradient, bias_gradient}.run(device);
}

void ActivationToFp8::check() const {
  expect(is(x, kBF16, x.shape()) && out.has_shape(activated_shape(kind, x)),
         "ActivationToFp8's widths agree");
}

void ActivationToFp8::run(CpuDevice& device) const { activate_then_cast(device, *this); }

void ActivationToFp8::run(DryDevice& device) const {
  if (device.kind() == DeviceKind::kCpu) return activate_then_cast(device, *this);
  ToFp8{x, out}.run(device);
}

void ActivationBackwardToFp8::check() const {
  expect(x.type() == kBF16 && activates(kind, x, out_gradient) &&
             out_gradient.columns() % kFp8Multiple == 0 && x_gradient.has_shape(x.shape()),
         "ActivationBackwardToFp8's widths agree");
}

void ActivationBackwardToFp8::run(CpuDevice& device) const {
  ActivationBackward{kind, x, out_gradient, {}, clamp}.run(device);
  ToFp8{x, x_gradient}.run(device);
}

void ActivationBackwardToFp8::run(DryDevice& device) const {
  device.count_launch(2 * bytes(x, out_gradient) + bytes(x_gradient.values, x_gradient.transposed));
}

}  // namespace megalith
