#include "ops/moe/experts.h"

#include <algorithm>

#include "kernels/grouped_gemm.h"
#include "ops/parallel/tensor_parallel.h"
#include "params/parameter_stack.h"

namespace megalith {
namespace {

/// The first or the second linear layer of every expert.
struct ExpertLinears {
  std::span<const MlpWeights> weights;
  LinearWeights MlpWeights::* layer;
  ExpertRows rows;

  Shape shape() const { return (weights.front().*layer).weight->spec().placement.local; }

  /// Only one tensor-parallel rank adds the second layer's bias.
  Tensor bias_to_add(const Context& context, const LinearWeights& linear) const {
    const Tensor bias = value_of(linear.bias);
    return layer == &MlpWeights::down ? on_first_rank(context, bias) : bias;
  }
};

/// One grouped GEMM for all the experts. An expert-parallel rank may have no rows at all.
struct GroupedLinear : ExpertLinears {
  ParameterStack stack_of(Parameter* LinearWeights::* parameter) const {
    std::vector<Parameter*> members;
    members.reserve(weights.size());
    for (const MlpWeights& expert : weights) members.push_back(expert.*layer.*parameter);
    return ParameterStack(std::move(members));
  }

  Tensor forward(Context& context, const Tensor& x) const {
    GroupedGemm gemm{.x = x,
                     .offsets = rows.offsets,
                     .weights = stack_of(&LinearWeights::weight).value(),
                     .transpose_weights = true,
                     .out = context.device.empty(x.type(), {x.rows(), shape().rows})};
    if (bias_to_add(context, weights.front().*layer))
      gemm.biases = stack_of(&LinearWeights::bias).value();
    if (x.rows() > 0) launch(context.device, gemm);
    return gemm.out;
  }

  Tensor backward(Context& context, const Tensor& gradient) const {
    const GroupedGemm gemm{
        .x = gradient,
        .offsets = rows.offsets,
        .weights = stack_of(&LinearWeights::weight).value(),
        .out = context.device.empty(gradient.type(), {gradient.rows(), shape().columns})};
    if (gradient.rows() > 0) launch(context.device, gemm);
    return gemm.out;
  }

  void add_weight_gradients(Context& context, const Tensor& gradient, const Tensor& x) const {
    if (x.rows() == 0 || !(weights.front().*layer).weight->is_trained()) return;
    const ParameterStack matrices = stack_of(&LinearWeights::weight);
    const ParameterStack biases = stack_of(&LinearWeights::bias);
    for (size_t i = 0; i < weights.size(); ++i) {
      if (!rows.runs.empty() && rows.runs[i].count == 0) continue;
      matrices.mark_used(i);
      biases.mark_used(i);
    }
    context.tape.run_or_defer([&context, gradient, x, offsets = rows.offsets, matrices, biases] {
      launch(context.device, GroupedGemmWeightGradient{gradient, x, offsets, matrices.gradient(),
                                                       biases.gradient()});
    });
  }
};

/// An ordinary linear layer for each expert that has any rows.
struct SeparateLinears : ExpertLinears {
  /// Calls `visit(linear, its rows of a, its rows of b)`.
  template <class Visit>
  void for_busy(const Tensor& a, const Tensor& b, const Visit& visit) const {
    for (size_t i = 0; i < rows.runs.size(); ++i) {
      const auto [first, count] = rows.runs[i];
      if (count > 0) visit(weights[i].*layer, a.row_range(first, count), b.row_range(first, count));
    }
  }

  Tensor forward(Context& context, const Tensor& x) const {
    Tensor out = context.device.empty(x.type(), {x.rows(), shape().rows});
    for_busy(x, out, [&](const LinearWeights& linear, const Tensor& from, const Tensor& to) {
      project(context, from, linear, {.bias = bias_to_add(context, linear), .out = to});
    });
    return out;
  }

  Tensor backward(Context& context, const Tensor& gradient) const {
    Tensor out = context.device.empty(gradient.type(), {gradient.rows(), shape().columns});
    for_busy(gradient, out, [&](const LinearWeights& linear, const Tensor& from, const Tensor& to) {
      input_gradient(context, from, linear, to);
      LoraBackward(context.device, linear.lora.get(), from).add_input_gradient(to);
    });
    return out;
  }

  void add_weight_gradients(Context& context, const Tensor& gradient, const Tensor& x) const {
    for_busy(
        gradient, x,
        [&](const LinearWeights& linear, const Tensor& own_gradient, const Tensor& own) {
          weight_gradients(context, own_gradient, own, linear);
          LoraBackward(context.device, linear.lora.get(), own_gradient).add_weight_gradients(own);
        });
  }
};

template <class Linears>
Value experts_with(Context& context, const Value& x, std::span<const MlpWeights> weights,
                   const ExpertRows& rows) {
  const Activation kind = weights.front().activation;
  const GluClamp clamp = weights.front().clamp;
  const Linears up{{weights, &MlpWeights::up, rows}};
  const Linears down{{weights, &MlpWeights::down, rows}};
  const Tensor inner = up.forward(context, x.tensor);
  const Tensor active = context.device.empty(inner.type(), activated_shape(kind, inner));
  if (inner.rows() > 0) launch(context.device, ActivationForward{kind, inner, active, clamp});
  Value out{down.forward(context, active)};
  const bool needs_x = std::ranges::any_of(
      weights, [](const MlpWeights& expert) { return expert.up.is_trained() || expert.up.lora; });
  context.tape.record(out, [&context, saved = needs_x ? x : Value{.slot = x.slot}, inner, up, down,
                            kind, clamp](const Tensor& gradient) {
    const Tensor rebuilt = down.backward(context, gradient);
    // From here on `inner` holds its own gradient, and `rebuilt` the activation.
    if (inner.rows() > 0) {
      launch(context.device, ActivationBackward{.kind = kind,
                                                .x_then_gradient = inner,
                                                .gradient_then_out = rebuilt,
                                                .clamp = clamp});
    }
    down.add_weight_gradients(context, gradient, rebuilt);
    saved.slot->give(context.device, up.backward(context, inner));
    if (saved.tensor) up.add_weight_gradients(context, inner, saved.tensor);
  });
  return out;
}

}  // namespace

bool can_group(const Context& context, std::span<const MlpWeights> weights) {
  const MlpWeights& first = weights.front();
  const auto are_alike = [](const LinearWeights& a, const LinearWeights& b) {
    return &a.weight->unit() == &b.weight->unit() &&
           (a.bias == nullptr ||
            (&a.bias->unit() == &b.bias->unit() && a.bias->is_trained() == a.weight->is_trained()));
  };
  return !first.up.is_fp8(context) && std::ranges::all_of(weights, [&](const MlpWeights& expert) {
    return are_alike(expert.up, first.up) && are_alike(expert.down, first.down);
  });
}

Value experts(Context& context, const Value& x, std::span<const MlpWeights> weights,
              const ExpertRows& rows) {
  return rows.offsets ? experts_with<GroupedLinear>(context, x, weights, rows)
                      : experts_with<SeparateLinears>(context, x, weights, rows);
}

}  // namespace megalith
