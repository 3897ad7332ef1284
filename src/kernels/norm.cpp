#include "kernels/norm.h"

#include "base/error.h"
#include "device/cpu/cpu_device.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

bool inputs_and_statistics_agree(const Norm& call) {
  const Tensor& x = call.x;
  return is_real(x) && spans(call.weight, x.type(), x) &&
         (!call.bias || is_like(call.bias, call.weight)) &&
         is(call.statistics, kF32, {x.rows(), 2});
}

template <class Cpu>
void normalise_then_cast(Cpu& device, Norm norm, const Fp8Matrix& out) {
  norm.out = device.empty_like(norm.x);
  norm.run(device);
  ToFp8{norm.out, out}.run(device);
}

}  // namespace

void Norm::check() const {
  expect(inputs_and_statistics_agree(*this) && is_like(out, x), "Norm's operands agree");
}

void Norm::run(DryDevice& device) const { device.count_launch(bytes(x, out)); }

void NormToFp8::check() const {
  expect(
      inputs_and_statistics_agree(norm) && norm.x.type() == kBF16 && out.has_shape(norm.x.shape()),
      "NormToFp8's operands agree");
}

void NormToFp8::run(CpuDevice& device) const { normalise_then_cast(device, norm, out); }

void NormToFp8::run(DryDevice& device) const {
  if (device.kind() == DeviceKind::kCpu) return normalise_then_cast(device, norm, out);
  ToFp8{norm.x, out}.run(device);
}

void NormBackward::check() const {
  expect(is_real(x) && is_like(out_gradient, x) && is_like(x_gradient.tensor, x) &&
             spans(weight, x.type(), x) && is(statistics, kF32, {x.rows(), 2}) &&
             spans(weight_gradient.tensor, kF32, x) &&
             (!bias_gradient.tensor || spans(bias_gradient.tensor, kF32, x)),
         "NormBackward's operands agree");
}

void NormBackward::run(DryDevice& device) const {
  device.count_launch(bytes(x, out_gradient, x_gradient));
}

}  // namespace megalith
