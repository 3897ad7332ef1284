// The real NCCL, as far as one GPU allows: it refuses two ranks on one, and a Group of one rank
// never reaches its link. This needs a GPU, so it is disabled until the GPU kit asks for it.
#include <gtest/gtest.h>

#include <numeric>

#include "comm/gpu_collectives.h"
#include "device/open.h"
#include "support/host_values.h"

namespace megalith {
namespace {

TEST(Nccl, DISABLED_GivesALoneRankItsOwnValues) {
  const auto gpu = open_device({DeviceKind::kCuda}).device;
  World alone;
  const GpuCollectives nccl = open_gpu_collectives(alone);
  ASSERT_TRUE(nccl.wrapper) << nccl.state;
  const auto link = nccl.wrapper(*gpu, nullptr, {});
  constexpr Shape kShape = {1, 251};
  std::vector<float> values(kShape.size());
  std::iota(values.begin(), values.end(), 1.0F);
  const std::vector<PeerSlice> all = {{0, {0, kShape.size()}}};
  using enum Collective;
  for (const DType type : {DType::kF32, DType::kBF16, DType::kF16}) {
    for (const Collective kind : {kAllReduce, kAllGather, kReduceScatter, kAllToAll}) {
      const Tensor from = tensor_of(*gpu, values, kShape, type);
      const Tensor to = kind == kAllReduce
                            ? from
                            : tensor_of(*gpu, std::vector<float>(values.size()), kShape, type);
      const Message message{.kind = kind, .from = from, .to = to, .sent = all, .received = all};
      link->start(message)->wait();
      EXPECT_EQ(values_of(*gpu, to), values) << collective_name(kind) << " in " << name_of(type);
    }
  }
}

}  // namespace
}  // namespace megalith
