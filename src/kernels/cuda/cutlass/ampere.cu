// The persistent mma.sync kernel whose blocks find their tiles by themselves, with the shapes of
// CUTLASS's own example. Its 64 KiB of shared memory fit every GPU since Ampere.
#include <cutlass/gemm/device/gemm_grouped.h>
#include <cutlass/gemm/kernel/default_gemm_grouped.h>

#include "kernels/cuda/cutlass/forms.h"

namespace megalith {
namespace {

template <class T, class LayoutA, class LayoutB, class Out>
struct AmpereGemm {
  static constexpr int kStages = 4;
  static constexpr int kBlocksPerMultiprocessor = 2;  // What an A100 holds at once.

  using Epilogue =
      cutlass::epilogue::thread::LinearCombination<Out, kAlignmentOf<Out>, float, float>;
  using Kernel = typename cutlass::gemm::kernel::DefaultGemmGrouped<
      T, LayoutA, cutlass::ComplexTransform::kNone, kAlignmentOf<T>, T, LayoutB,
      cutlass::ComplexTransform::kNone, kAlignmentOf<T>, Out, cutlass::layout::RowMajor, float,
      cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80, cutlass::gemm::GemmShape<128, 128, 32>,
      cutlass::gemm::GemmShape<64, 64, 32>, cutlass::gemm::GemmShape<16, 8, 16>, Epilogue,
      cutlass::gemm::threadblock::GemmBatchedIdentityThreadblockSwizzle, kStages,
      cutlass::gemm::kernel::GroupScheduleMode::kDeviceOnly>::GemmKernel;
  using Gemm = cutlass::gemm::device::GemmGrouped<Kernel>;

  static cutlass::Status run(const CutlassLaunch& launch) {
    const GemmTable& table = launch.table;
    const typename Gemm::Arguments arguments(
        array_of<cutlass::gemm::GemmCoord>(table.sizes), table.count,
        kBlocksPerMultiprocessor * launch.multiprocessors,
        typename Epilogue::Params(1.0F, table.has_addend ? 1.0F : 0.0F),
        array_of<T*>(table.a.starts), array_of<T*>(table.b.starts),
        array_of<Out*>(table.addend.starts), array_of<Out*>(table.c.starts), table.a.strides,
        table.b.strides, table.addend.strides, table.c.strides);
    return Gemm()(arguments, launch.workspace, launch.stream);
  }
};

}  // namespace

const char* launch_on_ampere(const CutlassLaunch& launch) {
  return launch_one_of<AmpereGemm>(launch);
}

}  // namespace megalith
