// GEMMs in oneMKL, or in oneDNN where it can add the bias or the residual in the same kernel.
#include <vector>

#include "device/xpu/onednn.h"
#include "device/xpu/onemkl.h"
#include "kernels/copy.h"
#include "kernels/gpu/libraries.h"

namespace megalith::gpu {
namespace {

/// A GemmTable's arrays in host memory.
class HostTable {
 public:
  /// Waits for the device.
  HostTable(GpuDevice& device, const GemmTable& table) : sizes_(table.count) {
    const auto fetch = [&]<class T>(const T* from, std::vector<T>& to) {
      to.resize(table.count);
      device.queue().copy(from, to.data(), table.count * int64_t{sizeof(T)}, GpuQueue::kToHost);
    };
    fetch(table.sizes, sizes_);
    int operand = 0;
    for (const GemmTable::Matrices& matrices : {table.a, table.b, table.c, table.addend}) {
      fetch(matrices.starts, starts_[operand]);
      fetch(matrices.strides, strides_[operand++]);
    }
    device.queue().synchronize();
  }

  enum Operand { kA, kB, kC, kAddend };

  GemmTable::Sizes sizes(int index) const { return sizes_[index]; }

  Tensor matrix(Operand operand, int index, DType type, Shape shape) const {
    const int64_t stride = std::max(strides_[operand][index], shape.columns);
    return Tensor::borrow(starts_[operand][index], type, {shape.rows, stride})
        .column_range(0, shape.columns);
  }

 private:
  std::vector<GemmTable::Sizes> sizes_;
  std::vector<void*> starts_[4];
  std::vector<int64_t> strides_[4];
};

}  // namespace

bool try_library_gemm(GpuDevice& any_gpu, const Gemm& call, const GemmScales& scales,
                      void* workspace) {
  if (scales.a) fail_on_gpu("compute in FP8");
  XpuDevice& device = as_xpu(any_gpu);
  const auto& [a, transpose_a, b, transpose_b, c, bias, residual] = call;
  XpuGemm gemm = {a, transpose_a, b, transpose_b, c.tensor, c.adds()};
  // oneMKL would sum an fp16 result in fp16.
  const bool needs_onednn = bias || c.tensor.type() == DType::kF16;
  if ((needs_onednn || residual) && device.onednn().try_multiply(gemm, bias, residual, workspace))
    return true;
  if (needs_onednn) return false;
  if (residual) Copy{.from = residual, .to = {c.tensor}}.run(device);
  gemm.adds = gemm.adds || residual;
  multiply_in_onemkl(device, gemm);
  return true;
}

/// oneMKL needs the sizes on the host. That wait costs far less than our kernel would, which does
/// not use the matrix units.
bool try_library_gemms(GpuDevice& device, const GemmTable& table, void* /*workspace*/) {
  using enum HostTable::Operand;
  const HostTable host(device, table);
  const bool transpose_a = table.form == GemmTable::Form::kTN;
  const bool transpose_b = table.form == GemmTable::Form::kNT;
  for (int i = 0; i < table.count; ++i) {
    const auto [m, n, k] = host.sizes(i);
    if (m == 0) continue;
    const Tensor c = host.matrix(kC, i, transpose_a ? DType::kF32 : table.type, {m, n});
    const Tensor a = host.matrix(kA, i, table.type, transpose_a ? Shape{k, m} : Shape{m, k});
    const Tensor b = host.matrix(kB, i, table.type, transpose_b ? Shape{n, k} : Shape{k, n});
    Gemm gemm = {a, transpose_a, b, transpose_b, {c}};
    if (table.has_addend && transpose_a) gemm.c.write = Write::kAdd;
    if (table.has_addend && !transpose_a) gemm.bias = host.matrix(kAddend, i, table.type, {1, n});
    gemm.run(device);
  }
  return true;
}

}  // namespace megalith::gpu
