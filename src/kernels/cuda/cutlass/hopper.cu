// The persistent wgmma kernel over arrays of pointers, with the tile and the cluster that PyTorch's
// grouped GEMM takes for large groups. Each block rewrites its TMA descriptors for the group at
// hand, so that loads past the group's last row give zeros, and stores there are left out.
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <bit>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "kernels/cuda/cutlass/forms.h"

namespace megalith {
namespace {

namespace fusion = cutlass::epilogue::fusion;

using HopperTile = cute::Shape<cute::_128, cute::_256, cute::_64>;
using HopperCluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
using HopperSizes = cute::Shape<int32_t, int32_t, int32_t>;
static_assert(std::bit_cast<HopperSizes>(GemmTable::Sizes{1, 2, 3}) == HopperSizes{1, 2, 3});

/// The addend of a 16-bit result is each group's bias. A null array of biases stands for zeros.
template <class Out>
struct HopperAddend {
  using Source = void;
  using Fusion = fusion::Sm90EVT<
      fusion::Sm90Compute<cutlass::plus, Out, float, cutlass::FloatRoundStyle::round_to_nearest>,
      fusion::Sm90RowBroadcast<0, HopperTile, Out*, float>, fusion::Sm90AccFetch>;

  template <class Arguments>
  static void set(Arguments& epilogue, const GemmTable& table) {
    const Out** biases = table.has_addend ? array_of<const Out*>(table.addend.starts) : nullptr;
    epilogue.thread = {{biases}, {}, {}};
  }
};

/// The addend of an fp32 result is a whole matrix, which is not read if beta is 0.
template <>
struct HopperAddend<float> {
  using Source = float;
  using Fusion = fusion::LinearCombination<float, float>;

  template <class Arguments>
  static void set(Arguments& epilogue, const GemmTable& table) {
    epilogue.thread.alpha = 1;
    epilogue.thread.beta = table.has_addend ? 1 : 0;
    epilogue.ptr_C = array_of<const float*>(table.addend.starts);
  }
};

template <class T, class LayoutA, class LayoutB, class Out>
struct HopperGemm {
  using Addend = HopperAddend<Out>;
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, HopperTile, HopperCluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, typename Addend::Source,
      cutlass::layout::RowMajor*, kAlignmentOf<Out>, Out, cutlass::layout::RowMajor*,
      kAlignmentOf<Out>, cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative,
      typename Addend::Fusion>::CollectiveOp;
  using Stages = cutlass::gemm::collective::StageCountAutoCarveout<static_cast<int>(
      sizeof(typename Epilogue::SharedStorage))>;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, T, LayoutA*, kAlignmentOf<T>, T,
      LayoutB*, kAlignmentOf<T>, float, HopperTile, HopperCluster, Stages,
      cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperative>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<cutlass::gemm::GroupProblemShape<HopperSizes>,
                                                      Mainloop, Epilogue>;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

  static_assert(Kernel::SharedStorageSize <= 227 * 1024, "what a block of Hopper may have");

  static cutlass::Status run(const CutlassLaunch& launch) {
    const GemmTable& table = launch.table;
    typename Gemm::Arguments arguments{};
    arguments.mode = cutlass::gemm::GemmUniversalMode::kGrouped;
    arguments.problem_shape = {table.count, array_of<HopperSizes>(table.sizes), nullptr};
    arguments.mainloop = {array_of<const T*>(table.a.starts),
                          array_of<typename Kernel::InternalStrideA>(table.a.strides),
                          array_of<const T*>(table.b.starts),
                          array_of<typename Kernel::InternalStrideB>(table.b.strides)};
    arguments.epilogue.dC = array_of<typename Kernel::InternalStrideC>(table.c.strides);
    arguments.epilogue.ptr_D = array_of<Out*>(table.c.starts);
    arguments.epilogue.dD = array_of<typename Kernel::InternalStrideD>(table.c.strides);
    Addend::set(arguments.epilogue, table);
    arguments.hw_info.device_id = launch.device;
    arguments.hw_info.sm_count = launch.multiprocessors;
    if (static_cast<int64_t>(Gemm::get_workspace_size(arguments)) > launch.workspace_bytes)
      return cutlass::Status::kErrorWorkspaceNull;
    return Gemm().run(arguments, launch.workspace, launch.stream);
  }
};

}  // namespace

const char* launch_on_hopper(const CutlassLaunch& launch) {
  return launch_one_of<HopperGemm>(launch);
}

}  // namespace megalith
