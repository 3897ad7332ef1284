#include "device/xpu/attention_graph.h"

#include <fmt/format.h>

namespace megalith {
namespace {

using dnnl::graph::logical_tensor;
using dnnl::graph::op;
using enum OnednnAttention::Role;

logical_tensor::data_type graph_type(DType type) {
  using enum logical_tensor::data_type;
  return type == DType::kBF16 ? bf16 : type == DType::kF16 ? f16 : f32;
}

class AttentionBuilder {
 public:
  AttentionBuilder(const OnednnAttention::Form& form, dnnl::engine::kind engine)
      : form_(form), graph_(engine), type_(form.layouts[kQ].type) {}

  std::vector<dnnl::graph::partition> partitions() {
    form_.is_backward ? add_backward() : add_forward();
    graph_.finalize();
    return graph_.get_partitions();
  }

 private:
  using Tensors = std::vector<logical_tensor>;

  logical_tensor operand(size_t role) const {
    const auto& [type, sizes, strides] = form_.layouts.at(role);
    return {role, graph_type(type), logical_tensor::dims(sizes.begin(), sizes.end()),
            logical_tensor::dims(strides.begin(), strides.end())};
  }

  void add_forward() {
    const logical_tensor weights = like_scores(type_);
    add(node(op::kind::SoftMax, {scores()}, {weights, operand(kLse)})
            .set_attr<int64_t>(op::attr::axis, -1)
            .set_attr<std::string>(op::attr::mode, "inf_as_zero"));
    multiply(weights, false, operand(kV), false, operand(kOut));
  }

  /// The keys may be one block of those that the softmax was over. So this cannot use
  /// SoftMaxBackward, which would find the dot products from that block's weights alone.
  void add_backward() {
    const logical_tensor weights =
        apply(op::kind::Exp, {apply(op::kind::Subtract, {scores(), operand(kLse)})});
    multiply(rounded(weights), true, operand(kOutGradient), false, operand(kVGradient));
    const logical_tensor of_weights =
        multiply(operand(kOutGradient), false, operand(kV), true, like_scores());
    const logical_tensor of_scores = apply(
        op::kind::Multiply, {apply(op::kind::Subtract, {of_weights, operand(kOutDots)}), weights});
    const logical_tensor of_products =
        rounded(apply(op::kind::Multiply, {of_scores, operand(kScale)}));
    multiply(of_products, false, operand(kK), false, operand(kQGradient));
    multiply(of_products, true, operand(kQ), false, operand(kKGradient));
  }

  logical_tensor scores() {
    const logical_tensor products = multiply(operand(kQ), false, operand(kK), true, like_scores());
    return apply(op::kind::Add,
                 {apply(op::kind::Multiply, {products, operand(kScale)}), operand(kMask)});
  }

  logical_tensor rounded(const logical_tensor& x) {
    return type_ == DType::kF32 ? x : apply(op::kind::TypeCast, {x}, type_);
  }

  logical_tensor multiply(const logical_tensor& a, bool transpose_a, const logical_tensor& b,
                          bool transpose_b, const logical_tensor& out) {
    add(node(op::kind::MatMul, {a, b}, {out})
            .set_attr(op::attr::transpose_a, transpose_a)
            .set_attr(op::attr::transpose_b, transpose_b));
    return out;
  }

  logical_tensor apply(op::kind kind, const Tensors& inputs, DType type = DType::kF32) {
    const logical_tensor out = like_scores(type);
    add(node(kind, inputs, {out}));
    return out;
  }

  logical_tensor like_scores(DType type = DType::kF32) {
    const auto& q = form_.layouts[kQ].sizes;
    return {next_id_++,
            graph_type(type),
            {q[0], q[1], q[2], form_.layouts[kK].sizes[2]},
            logical_tensor::layout_type::strided};
  }

  op node(op::kind kind, const Tensors& inputs, const Tensors& outputs) {
    return {next_id_++, kind, inputs, outputs};
  }

  void add(const op& operation) { graph_.add_op(operation); }

  const OnednnAttention::Form& form_;
  dnnl::graph::graph graph_;
  DType type_;
  size_t next_id_ = kRoles;
};

}  // namespace

AttentionGraph compile_attention(const OnednnAttention::Form& form, const dnnl::engine& engine) {
  const auto refusal = [&](std::string_view reason) -> AttentionGraph {
    return {.refusal = fmt::format("{} refuses its {} pass in {} on this device ({})",
                                   onednn_version(), form.is_backward ? "backward" : "forward",
                                   name_of(form.layouts[kQ].type), reason)};
  };
  try {
    AttentionGraph graph;
    for (const auto& partition : AttentionBuilder(form, engine.get_kind()).partitions()) {
      if (!partition.is_supported()) return refusal("it lacks an operation");
      const std::vector<logical_tensor> inputs = partition.get_input_ports();
      const std::vector<logical_tensor> outputs = partition.get_output_ports();
      graph.partitions.push_back({partition.compile(inputs, outputs, engine), inputs, outputs});
    }
    return graph;
  } catch (const dnnl::error& error) {
    return refusal(error.what());
  }
}

}  // namespace megalith
