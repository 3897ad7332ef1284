#include "device/xpu/onednn.h"

#include <fmt/format.h>

#include <map>
#include <oneapi/dnnl/dnnl_graph_sycl.hpp>
#include <oneapi/dnnl/dnnl_sycl.hpp>
#include <optional>
#include <unordered_map>

#include "device/xpu/attention_graph.h"
#include "device/xpu/xpu_device.h"

namespace megalith {
namespace {

using dnnl::memory;

/// The memory of the graph that this thread is queuing, since oneDNN's allocators take no argument
/// of ours. The queue is in order, so all of it is free again for the next kernel.
class GraphScratch {
 public:
  GraphScratch(Device& device, std::span<std::byte> left) : device_(device), left_(left) {
    current() = this;
  }
  GraphScratch(const GraphScratch&) = delete;
  GraphScratch& operator=(const GraphScratch&) = delete;
  ~GraphScratch() { current() = nullptr; }

  static dnnl::graph::allocator allocator() {
    return dnnl::graph::sycl_interop::make_allocator(
        [](size_t bytes, size_t /*alignment*/, const void* /*device*/, const void* /*context*/) {
          return current() != nullptr ? current()->take(static_cast<int64_t>(bytes)) : nullptr;
        },
        [](void* /*memory*/, const void* /*device*/, const void* /*context*/, void* /*event*/) {});
  }

  void* take(int64_t bytes) {
    bytes = round_up(bytes, Arena::kAlignment);
    if (bytes > std::ssize(left_))
      return overflow_.emplace_back(device_.empty(DType::kU8, {1, bytes})).data();
    return std::exchange(left_, left_.subspan(bytes)).data();
  }

 private:
  static GraphScratch*& current() {
    thread_local GraphScratch* scratch = nullptr;
    return scratch;
  }

  Device& device_;
  std::span<std::byte> left_;
  std::vector<Tensor> overflow_;
};

/// Empty for a null tensor.
memory::desc describe(const Tensor& x, bool is_transposed = false) {
  using enum memory::data_type;
  if (!x) return {};
  const auto type = x.type() == DType::kBF16 ? bf16 : x.type() == DType::kF16 ? f16 : f32;
  if (is_transposed) return {{x.columns(), x.rows()}, type, memory::dims{1, x.stride()}};
  return {{x.rows(), x.columns()}, type, memory::dims{x.stride(), 1}};
}

struct MatmulPlan {
  dnnl::matmul primitive;
  memory::desc scratchpad;
};

class SyclOnednn final : public Onednn {
 public:
  explicit SyclOnednn(XpuDevice& device)
      : device_(device),
        engine_(dnnl::graph::sycl_interop::make_engine_with_allocator(
            device.sycl_queue().get_device(), device.sycl_queue().get_context(), allocator_)),
        stream_(dnnl::sycl_interop::make_stream(engine_, device.sycl_queue())) {}

  bool try_multiply(const XpuGemm& gemm, const Tensor& bias, const Tensor& residual,
                    void* workspace) override {
    const auto& [a, transpose_a, b, transpose_b, out, adds] = gemm;
    std::vector<int64_t> form = {transpose_a, transpose_b, adds};
    for (const Tensor* x : {&a, &b, &out, &bias, &residual}) {
      if (!is_aligned_for_onednn(x->data())) return false;
      form.insert(form.end(),
                  {static_cast<int64_t>(x->type()), x->rows(), x->columns(), x->stride()});
    }
    // Bounds the cache, since ragged batches keep producing new shapes.
    if (matmuls_.size() >= kMaxMatmulPlans) matmuls_.clear();
    const auto [entry, is_new] = matmuls_.try_emplace(std::move(form));
    if (is_new) entry->second = plan_matmul(gemm, bias, residual);
    const std::optional<MatmulPlan>& plan = entry->second;
    if (!plan) return false;

    std::unordered_map<int, memory> operands;
    const auto pass = [&](int role, const memory::desc& layout, void* data) {
      if (!layout.is_zero()) operands.emplace(role, memory(layout, engine_, data));
    };
    pass(DNNL_ARG_SRC, describe(a, transpose_a), a.data());
    pass(DNNL_ARG_WEIGHTS, describe(b, transpose_b), b.data());
    pass(DNNL_ARG_DST, describe(out), out.data());
    pass(DNNL_ARG_BIAS, describe(bias), bias.data());
    pass(DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1, describe(residual), residual.data());
    pass(DNNL_ARG_SCRATCHPAD, plan->scratchpad, workspace);
    plan->primitive.execute(stream_, operands);
    return true;
  }

  std::string prepare(const OnednnAttention::Form& form) override {
    const auto [entry, is_new] = graphs_.try_emplace(form);
    if (is_new) entry->second = compile_attention(form, engine_);
    return entry->second.refusal;
  }

  void run(const OnednnAttention& call, std::span<std::byte> scratch) override {
    GraphScratch lent(device_, scratch);
    std::map<size_t, void*> data;
    for (size_t role = 0; role < call.data.size(); ++role) data[role] = call.data[role];
    const auto tensors = [&](const std::vector<dnnl::graph::logical_tensor>& ports) {
      std::vector<dnnl::graph::tensor> all;
      all.reserve(ports.size());
      for (const auto& port : ports) {
        const auto [entry, is_new] = data.try_emplace(port.get_id());
        if (is_new) entry->second = lent.take(static_cast<int64_t>(port.get_mem_size()));
        all.emplace_back(port, engine_, entry->second);
      }
      return all;
    };
    for (const auto& [code, inputs, outputs] : graphs_.at(call.form).partitions)
      code.execute(stream_, tensors(inputs), tensors(outputs));
  }

 private:
  static constexpr size_t kMaxMatmulPlans = 1024;

  std::optional<MatmulPlan> plan_matmul(const XpuGemm& gemm, const Tensor& bias,
                                        const Tensor& residual) const {
    dnnl::post_ops epilogue;
    if (residual) epilogue.append_binary(dnnl::algorithm::binary_add, describe(residual));
    if (gemm.adds) epilogue.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(epilogue);
    attributes.set_deterministic(true);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const dnnl::matmul::primitive_desc plan(engine_, describe(gemm.a, gemm.transpose_a),
                                            describe(gemm.b, gemm.transpose_b), describe(bias),
                                            describe(gemm.out), attributes, /*allow_empty=*/true);
    if (!plan || std::string_view(plan.impl_info_str()).find("ref") != std::string_view::npos ||
        std::cmp_greater(plan.scratchpad_desc().get_size(), kGemmWorkspaceBytes))
      return std::nullopt;
    return MatmulPlan{dnnl::matmul(plan), plan.scratchpad_desc()};
  }

  Device& device_;
  dnnl::graph::allocator allocator_ = GraphScratch::allocator();
  dnnl::engine engine_;
  dnnl::stream stream_;
  std::map<std::vector<int64_t>, std::optional<MatmulPlan>> matmuls_;
  std::map<OnednnAttention::Form, AttentionGraph> graphs_;
};

}  // namespace

std::string onednn_version() {
  const dnnl::version_t& version = *dnnl::version();
  return fmt::format("oneDNN {}.{}.{}", version.major, version.minor, version.patch);
}

std::unique_ptr<Onednn> open_onednn(XpuDevice& device) {
  return std::make_unique<SyclOnednn>(device);
}

}  // namespace megalith
