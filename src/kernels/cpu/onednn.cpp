#include "kernels/cpu/onednn.h"

#include <dnnl.hpp>
#include <string_view>
#include <unordered_map>

#include "device/cpu/cpu_device.h"
#include "kernels/copy.h"

namespace megalith {
namespace {

using dnnl::memory;

// oneDNN compiles code for each new shape, which is not worth it for a small GEMM.
constexpr double kMinMultiplications = 1 << 22;

bool multiplies_bf16() {
  // A oneDNN for Intel GPUs reaches the CPU only through SYCL.
  if (DNNL_CPU_RUNTIME == DNNL_RUNTIME_SYCL) return false;
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

memory::desc describe(const Tensor& x, bool transposed = false) {
  const auto type = x.type() == DType::kBF16 ? memory::data_type::bf16 : memory::data_type::f32;
  if (transposed) return {{x.columns(), x.rows()}, type, memory::dims{1, x.stride()}};
  return {{x.rows(), x.columns()}, type, memory::dims{x.stride(), 1}};
}

dnnl::matmul::primitive_desc plan_gemm(const dnnl::engine& engine, const Gemm& call) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (call.c.adds() || call.residual) {
    dnnl::post_ops add_to_c;
    add_to_c.append_sum();
    attributes.set_post_ops(add_to_c);
  }
  const memory::desc a = describe(call.a, call.transpose_a);
  const memory::desc b = describe(call.b, call.transpose_b);
  const memory::desc bias = call.bias ? describe(call.bias) : memory::desc();
  const memory::desc c = describe(call.c.tensor);
  constexpr bool kMayBeEmpty = true;
#if DNNL_VERSION_MAJOR >= 3
  return {engine, a, b, bias, c, attributes, kMayBeEmpty};
#else
  return {dnnl::matmul::desc(a, b, bias, c), attributes, engine, kMayBeEmpty};
#endif
}

bool is_worth_a_plan(const Gemm& call) {
  return call.a.type() == DType::kBF16 && multiplies_bf16() &&
         static_cast<double>(call.c.tensor.size()) * static_cast<double>(call.depth()) >=
             kMinMultiplications;
}

/// Its other implementations are slower than ours, and allocate.
bool is_fast(const dnnl::matmul::primitive_desc& plan) {
  return plan && std::string_view(plan.impl_info_str()).starts_with("brg");
}

}  // namespace

std::optional<int64_t> onednn_workspace(const CpuDevice& device, const Gemm& call) {
  if (!is_worth_a_plan(call)) return std::nullopt;
  device.set_openmp_threads();
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const dnnl::matmul::primitive_desc plan = plan_gemm(engine, call);
  if (!is_fast(plan)) return std::nullopt;
  return plan.scratchpad_desc().get_size();
}

bool multiply_in_onednn(CpuDevice& device, const Gemm& call) {
  if (!is_worth_a_plan(call)) return false;
  device.set_openmp_threads();
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const dnnl::matmul::primitive_desc plan = plan_gemm(engine, call);
  if (!is_fast(plan)) return false;

  const Tensor& c = call.c.tensor;
  if (call.residual) Copy{.from = call.residual, .to = {c}}.run(device);
  void* scratch = device.workspace(static_cast<int64_t>(plan.scratchpad_desc().get_size()));
  std::unordered_map<int, memory> operands{
      {DNNL_ARG_SRC, {plan.src_desc(), engine, call.a.data()}},
      {DNNL_ARG_WEIGHTS, {plan.weights_desc(), engine, call.b.data()}},
      {DNNL_ARG_DST, {plan.dst_desc(), engine, c.data()}},
      {DNNL_ARG_SCRATCHPAD, {plan.scratchpad_desc(), engine, scratch}}};
  if (call.bias) operands[DNNL_ARG_BIAS] = {plan.bias_desc(), engine, call.bias.data()};
  dnnl::stream stream(engine);
  dnnl::matmul(plan).execute(stream, operands);
  stream.wait();
  return true;
}

}  // namespace megalith
