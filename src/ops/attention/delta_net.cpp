#include "ops/attention/delta_net.h"

#include <algorithm>

#include "kernels/convolution.h"
#include "kernels/copy.h"
#include "kernels/sum.h"
#include "ops/attention/attention.h"
#include "ops/core/reshape.h"
#include "ops/parallel/ulysses.h"

namespace megalith {
namespace {

Tensor own_columns(const Context& context, const Tensor& x) {
  const Extent run = column_share(context.mesh).of(x.columns());
  return x.column_range(run.first, run.count);
}

/// The other columns get no gradient here, and a frozen parameter has no tensor.
Destination gradient_of_own_columns(Context& context, Parameter* parameter) {
  const Destination all = parameter->gradient();
  if (!all.tensor) return {};
  return {own_columns(context, zero_unless_adding(context.device, all)), Write::kAdd};
}

Value convolve_segments(Context& context, const Segments& segments, const Value& x,
                        Parameter* weight) {
  const auto operands = [&context, segments, x, weight] {
    return ConvolutionOperands{x.tensor, own_columns(context, weight->value()), segments};
  };
  Value out{context.device.empty_like(x.tensor)};
  launch(context.device, CausalConvolution{operands(), out.tensor});
  context.tape.record(out, [&context, operands, slot = x.slot, weight](Tensor gradient) {
    Device& device = context.device;
    Tensor x_gradient = device.empty_like(gradient);
    launch(device, CausalConvolutionBackward{operands(), own(device, std::move(gradient)),
                                             x_gradient, gradient_of_own_columns(context, weight)});
    slot->give(device, std::move(x_gradient));
  });
  return out;
}

/// Hands the last rows of x to the next batch.
void carry_last_rows(Context& context, const Value& x, int64_t count, Value& carried) {
  const Value tail = slice(context, x, {x.tensor.rows() - count, 0, {count, x.tensor.columns()}});
  carried.tensor = own(context.device, tail.tensor);  // A view would keep the whole alive.
  context.tape.record(carried, [&device = context.device, slot = tail.slot](Tensor gradient) {
    slot->give(device, std::move(gradient));
  });
}

/// Joins the results of `op(batch, own_rows)` for each of the batch's continued sequences.
template <class Op>
Value for_each_sequence(Context& context, const Batch& batch, const Op& op) {
  Values results;
  for (const ContinuedSequence& sequence : batch.attention->sequences()) {
    const auto own_rows = [&](const Value& x) {
      return slice(context, x, {sequence.rows.first, 0, {sequence.rows.count, x.tensor.columns()}});
    };
    results.push_back(
        op(Batch{.attention = sequence.strategy, .whole_segments = sequence.segments}, own_rows));
  }
  return concat(context, results, Axis::kRows);
}

}  // namespace

// The rows that are carried over join the first segment, and their results are dropped.
Value causal_convolution(Context& context, const Batch& batch, const Value& x, Parameter* weight) {
  if (!batch.attention->sequences().empty()) {
    return for_each_sequence(context, batch, [&](const Batch& one, const auto& own_rows) {
      return causal_convolution(context, one, own_rows(x), weight);
    });
  }
  const int64_t reach = weight->value().rows() - 1;
  const auto [before, after] = reach > 0 ? batch.attention->carry(weight) : Carry();
  Value all = x;
  Segments segments = batch.whole_segments;
  const int64_t earlier = before ? before->tensor.rows() : 0;
  if (before) {
    all = concat(context, {*before, x}, Axis::kRows);
    std::vector<int64_t> offsets = *segments.host_offsets;
    for (size_t i = 1; i < offsets.size(); ++i) offsets[i] += earlier;
    segments = Segments::upload(context.device, std::move(offsets));
  }
  if (after) {
    const int64_t last_segment = all.tensor.rows() - segments.host_offsets->end()[-2];
    carry_last_rows(context, all, std::min(reach, last_segment), *after);
  }
  Value out = convolve_segments(context, segments, all, weight);
  if (!before) return out;
  return slice(context, out, {earlier, 0, x.tensor.shape()});
}

Value delta_rule(Context& context, const Batch& batch, const Value& qkv, const Value& gates,
                 const DeltaRuleWeights& weights) {
  if (!batch.attention->sequences().empty()) {
    return for_each_sequence(context, batch, [&](const Batch& one, const auto& own_rows) {
      return delta_rule(context, one, own_rows(qkv), own_rows(gates), weights);
    });
  }
  Device& device = context.device;
  const DeltaHeads heads = weights.heads.split(context.mesh.token_ranks());
  const int64_t tokens = qkv.tensor.rows();
  const Carry carry = batch.attention->carry(weights.log_rates);
  const auto operands = [=, &context, segments = batch.whole_segments] {
    return DeltaRuleOperands{.heads = heads,
                             .segments = segments,
                             .qkv = qkv.tensor,
                             .gates = gates.tensor,
                             .log_rates = own_columns(context, weights.log_rates->value()),
                             .step_biases = own_columns(context, weights.step_biases->value()),
                             .initial_state = carry.before ? carry.before->tensor : Tensor()};
  };
  Value out{device.empty(qkv.tensor.type(), {tokens, heads.value_width()})};
  if (carry.after) carry.after->tensor = device.empty(DType::kF32, heads.state_shape());
  launch(device, DeltaRule{operands(), out.tensor, carry.after ? carry.after->tensor : Tensor()});

  context.tape.record(out, [=, &context, &device](const Tensor& gradient) {
    const DeltaRuleBackward kernel{
        .operands = operands(),
        .out_gradient = gradient,
        .final_state_gradient = carry.after ? carry.after->slot->take() : Tensor(),
        .chunk_states = device.empty(DType::kF32, heads.chunk_states_shape(tokens)),
        .qkv_gradient = device.empty_like(qkv.tensor),
        .gates_gradient = device.empty_like(gates.tensor),
        .decay_terms = device.empty(DType::kF32, gates.tensor.shape()),
        .initial_state_gradient =
            carry.before ? device.empty_like(carry.before->tensor) : Tensor()};
    launch(device, kernel);
    qkv.slot->give(device, kernel.qkv_gradient);
    gates.slot->give(device, kernel.gates_gradient);
    if (carry.before) carry.before->slot->give(device, kernel.initial_state_gradient);

    const Tensor sums = device.empty(DType::kF32, {1, 2 * heads.values});
    launch(device, SumColumns{.x = kernel.decay_terms, .sums = {sums}});
    for (int64_t first = 0; Parameter* parameter : {weights.log_rates, weights.step_biases}) {
      if (const Destination to = gradient_of_own_columns(context, parameter); to.tensor)
        launch(device, Copy{.from = sums.column_range(first, heads.values), .to = to});
      first += heads.values;
    }
  });
  return out;
}

}  // namespace megalith
