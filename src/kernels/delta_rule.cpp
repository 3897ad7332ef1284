#include "kernels/delta_rule.h"

#include <algorithm>

#include "base/error.h"
#include "device/cpu/cpu_device.h"
#include "kernels/delta_chunks.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

bool is_optional_state(const Tensor& state, const DeltaHeads& heads) {
  return !state || is(state, kF32, heads.state_shape());
}

bool is_like_values(const Tensor& x, const DeltaRuleOperands& operands) {
  return is(x, operands.qkv.type(), {operands.qkv.rows(), operands.heads.value_width()});
}

/// The forward pass has three GEMMs with the state, and four with the pairs of a chunk's tokens.
double delta_rule_flops(const DeltaRuleOperands& operands) {
  const DeltaHeads& heads = operands.heads;
  const int64_t chunk = std::min<int64_t>(kDeltaChunk, operands.segments.longest);
  const int64_t per_head =
      6 * heads.key_size * heads.value_size + chunk * (4 * heads.key_size + 3 * heads.value_size);
  return static_cast<double>(operands.qkv.rows()) * static_cast<double>(heads.values * per_head);
}

void take_delta_workspace(DryDevice& device, const DeltaRuleOperands& operands,
                          int64_t tasks_per_segment) {
  const int64_t tasks =
      tasks_per_segment *
      (device.has_ragged_batches() ? operands.qkv.rows() : operands.segments.count());
  const int64_t floats = delta_chunks::scratch_floats(operands.heads);
  device.workspace(device.kind() == DeviceKind::kCpu
                       ? CpuDevice(device.hardware().threads).scratch_bytes(tasks, floats)
                       : delta_chunks::gpu_blocks(tasks) * floats * size_of(kF32));
}

}  // namespace

void DeltaRuleOperands::check() const {
  expect(heads.keys > 0 && heads.values % heads.keys == 0,
         "the delta rule's key heads divide its value heads");
  expect(is_real(qkv) && qkv.columns() == heads.qkv_width() &&
             is(gates, qkv.type(), {qkv.rows(), 2 * heads.values}) &&
             is(log_rates, qkv.type(), {1, heads.values}) && is_like(step_biases, log_rates) &&
             is_optional_state(initial_state, heads),
         "the delta rule's operands agree");
  expect(segments.count() > 0 && segments.host_offsets->back() == qkv.rows(),
         "the delta rule's segments cover its tokens");
}

void DeltaRule::check() const {
  operands.check();
  expect(is_like_values(out, operands) && is_optional_state(final_state, operands.heads),
         "DeltaRule's results agree with its operands");
}

void DeltaRule::run(DryDevice& device) const {
  take_delta_workspace(device, operands, operands.heads.values);
  device.count_launch(bytes(operands.qkv, operands.gates, out), delta_rule_flops(operands));
}

void DeltaRuleBackward::check() const {
  operands.check();
  const DeltaHeads& heads = operands.heads;
  expect(is_like_values(out_gradient, operands) && is_optional_state(final_state_gradient, heads) &&
             is(chunk_states, kF32, heads.chunk_states_shape(operands.qkv.rows())) &&
             is_like(qkv_gradient, operands.qkv) && is_like(gates_gradient, operands.gates) &&
             is(decay_terms, kF32, operands.gates.shape()) &&
             is_optional_state(initial_state_gradient, heads) &&
             !initial_state_gradient == !operands.initial_state,
         "DeltaRuleBackward's gradients agree with its operands");
}

// Twice the forward pass for the gradients, and a half each for the states and for the chunks'
// intermediate results.
void DeltaRuleBackward::run(DryDevice& device) const {
  take_delta_workspace(device, operands, operands.heads.keys);
  device.count_launch(2 * bytes(operands.qkv, chunk_states) + bytes(out_gradient, qkv_gradient),
                      3 * delta_rule_flops(operands));
}

}  // namespace megalith
