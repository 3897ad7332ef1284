#include "ops/experts.h"

#include "ops/tensor_axis.h"

namespace megalith {
namespace {

/// The first or the second linear layer of every expert.
struct GroupedLinear {
  std::span<const Mlp> weights;
  Linear Mlp::* layer;
  std::vector<Extent> runs;

  /// Calls `visit(linear, its rows of a, its rows of b)` for each expert that has any.
  template <class Visit>
  void for_busy(const Tensor& a, const Tensor& b, const Visit& visit) const {
    for (size_t i = 0; i < runs.size(); ++i) {
      const auto [first, count] = runs[i];
      if (count > 0) visit(weights[i].*layer, a.row_range(first, count), b.row_range(first, count));
    }
  }

  Shape shape() const { return (weights.front().*layer).weight->spec().placement.local; }

  Tensor forward(Context& context, const Tensor& x) const {
    Tensor out = context.device.empty(x.type(), {x.rows(), shape().rows});
    for_busy(x, out, [&](const Linear& linear, const Tensor& from, const Tensor& to) {
      const Tensor bias = value_of(linear.bias);
      project(context, from, linear,
              {.bias = layer == &Mlp::down ? once(context, bias) : bias, .out = to});
    });
    return out;
  }

  Tensor backward(Context& context, const Tensor& gradient) const {
    Tensor out = context.device.empty(gradient.type(), {gradient.rows(), shape().columns});
    for_busy(gradient, out, [&](const Linear& linear, const Tensor& from, const Tensor& to) {
      input_gradient(context, from, linear, to);
    });
    return out;
  }

  void add_weight_gradients(Context& context, const Tensor& gradient, const Tensor& x) const {
    for_busy(gradient, x, [&](const Linear& linear, const Tensor& own_gradient, const Tensor& own) {
      weight_gradients(context, own_gradient, own, linear);
    });
  }
};

}  // namespace

Value experts(Context& context, const Value& x, std::span<const Mlp> weights,
              const std::vector<Extent>& runs) {
  const Activation kind = weights.front().activation;
  const GroupedLinear up{weights, &Mlp::up, runs};
  const GroupedLinear down{weights, &Mlp::down, runs};
  const Tensor inner = up.forward(context, x.tensor);
  const Tensor active = context.device.empty(inner.type(), activated_shape(kind, inner));
  if (inner.rows() > 0) launch(context.device, Activate{.kind = kind, .x = inner, .out = active});
  Value out{down.forward(context, active)};
  context.tape.record(out, [&context, x, inner, up, down, kind](const Tensor& gradient) {
    const Tensor rebuilt = down.backward(context, gradient);
    // From here on `inner` holds its own gradient, and `rebuilt` the activation.
    if (inner.rows() > 0) {
      launch(
          context.device,
          ActivateBackward{.kind = kind, .x_then_gradient = inner, .gradient_then_out = rebuilt});
    }
    down.add_weight_gradients(context, gradient, rebuilt);
    x.slot->give(context.device, up.backward(context, inner));
    up.add_weight_gradients(context, inner, x.tensor);
  });
  return out;
}

}  // namespace megalith
