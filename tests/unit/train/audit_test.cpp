#include "train/audit.h"

#include <gtest/gtest.h>

#include <cmath>

#include "device/cpu/cpu_device.h"
#include "support/thread_world.h"

namespace megalith {
namespace {

PlacedTensor filled(Device& device, const std::string& name, const Placement& placement,
                    float value, float last) {
  const Tensor local = device.empty(DType::kF32, placement.local);
  std::vector<float> values(local.size(), value);
  values.back() = last;
  narrow(values.data(), local.data(), DType::kF32, local.size());
  return {name, placement, local};
}

/// Three ranks hold other rows of a matrix, and copies of a gain that ends in `last` on rank 2.
std::vector<std::string> audit_failures(float last) {
  return run_ranks(3, [&](World& world) {
    CpuDevice device(1);
    const int64_t rank = world.rank();
    const std::vector<PlacedTensor> tensors{
        filled(device, "matrix", Placement::rows({6, 5}, {{{2 * rank, 2}}}), 0,
               static_cast<float>(rank)),
        filled(device, "norm.gain", Placement::whole({1, 5}), 1, rank == 2 ? last : 1)};
    audit_copies(device, world, tensors);
  });
}

TEST(Audit, AcceptsEqualCopiesAndDifferentShards) {
  EXPECT_EQ(audit_failures(1), std::vector<std::string>(3));
}

TEST(Audit, NamesACopyThatDiffersInOneBitOnEveryRank) {
  const std::string message =
      "the copies of norm.gain[0+1,0+5] on ranks 0 and 2 have drifted apart";
  EXPECT_EQ(audit_failures(std::nextafter(1.0F, 2.0F)), std::vector(3, message));
}

}  // namespace
}  // namespace megalith
