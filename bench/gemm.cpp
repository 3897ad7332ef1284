// Compares our fp32 GEMM with oneDNN's sgemm, on the three GEMMs of a linear layer.
// Usage: gemm_bench [avx2]
#include <dnnl.h>
#include <fmt/format.h>
#include <hwy/targets.h>

#include <algorithm>
#include <chrono>
#include <string_view>

#include "base/machine.h"
#include "device/cpu/cpu_device.h"
#include "kernels/copy.h"
#include "kernels/gemm.h"

namespace megalith {
namespace {

struct Layer {
  int64_t tokens;
  int64_t outputs;
  int64_t inputs;
};

// From the shapes `llama` and `gpt2` of shapes.py.
constexpr Layer kLayers[] = {{2048, 512, 256},  {2048, 1408, 256}, {2048, 256, 704},
                             {1024, 8192, 256}, {1024, 2304, 768}, {1024, 768, 3072},
                             {1024, 50304, 768}};

template <class Work>
double seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void sgemm(const Gemm& call) {
  const Tensor& c = call.c.tensor;
  dnnl_sgemm(call.transpose_a ? 'T' : 'N', call.transpose_b ? 'T' : 'N', c.rows(), c.columns(),
             call.depth(), 1, call.a.data<float>(), call.a.stride(), call.b.data<float>(),
             call.b.stride(), 0, c.data<float>(), c.stride());
}

/// The best time of each, in about a second of interleaved runs.
void print_rates(CpuDevice& device, const Gemm& call) {
  const double work = 2e-9 * static_cast<double>(call.c.tensor.size() * call.depth());
  double ours = 0;
  double theirs = 0;
  for (int run_number = 0; run_number < std::clamp(200 / work, 3.0, 30.0); ++run_number) {
    ours = std::max(ours, work / seconds([&] { launch(device, call); }));
    theirs = std::max(theirs, work / seconds([&] { sgemm(call); }));
  }
  fmt::print(" {:.0f} / {:.0f} |", ours, theirs);
}

void compare() {
  CpuDevice device(usable_cores());
  device.set_openmp_threads();
  const auto random = [&](Shape shape) {
    Tensor x = device.empty(DType::kF32, shape);
    launch(device, FillNormal{.out = x, .row_step = shape.columns});
    return x;
  };
  fmt::print("GFLOP/s on {}, ours / oneDNN\n\n", device.description());
  fmt::print("| Tokens, outputs, inputs | Forward | Input gradient | Weight gradient |\n");
  fmt::print("|---|---|---|---|\n");
  for (const auto& [tokens, outputs, inputs] : kLayers) {
    const Tensor x = random({tokens, inputs});
    const Tensor weight = random({outputs, inputs});
    const Tensor y = random({tokens, outputs});
    fmt::print("| {}, {}, {} |", tokens, outputs, inputs);
    print_rates(device, {.a = x, .b = weight, .transpose_b = true, .c = {y}});
    print_rates(device, {.a = y, .b = weight, .c = {device.empty_like(x)}});
    print_rates(device, {.a = y, .transpose_a = true, .b = x, .c = {device.empty_like(weight)}});
    fmt::print("\n");
  }
}

}  // namespace
}  // namespace megalith

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "avx2") {
    hwy::DisableTargets(HWY_AVX2 - 1);
    dnnl_set_max_cpu_isa(dnnl_cpu_isa_avx2);
  }
  try {
    megalith::compare();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
