#include "plan/memory_check.h"

#include <gtest/gtest.h>

#include "base/integers.h"
#include "support/models.h"
#include "support/refusal.h"
#include "support/thread_world.h"

namespace megalith {
namespace {

Workload workload_on(int64_t data_ranks) {
  Workload workload{.engine = {.model = test_model({{"hidden", 256},
                                                    {"key_value_heads", 4},
                                                    {"head_size", 64},
                                                    {"mlp_width", 1024}}),
                               .seq_length = 16},
                    .global_batch_size = data_ranks,
                    .micro_batch_size = 1};
  workload.engine.layout.mesh.data = data_ranks;
  return workload;
}

TEST(Fit, TheRanksOfAHostAddUpWhatTheyTakeOfASharedLimit) {
  const Workload workload = workload_on(2);
  const int64_t peak = DryRunner({}).run(workload, 0).memory.peak;
  const auto failures = [&](const MemoryLimit& first, const MemoryLimit& second) {
    return run_ranks(2, [&](World& world) {
      require_fit(world, workload, {}, {{world.is_first() ? first : second}});
    });
  };
  const std::vector<std::string> none(2);
  EXPECT_EQ(failures({"job", 2 * peak}, {"job", 2 * peak}), none);
  EXPECT_EQ(failures({"one task", peak}, {"another", peak}), none);
  EXPECT_EQ(failures({"ulimit", peak, false}, {"ulimit", peak, false}), none);
  for (const std::string& failure : failures({"job", 2 * peak - 1}, {"job", 2 * peak - 1}))
    EXPECT_NE(failure.find("the 2 ranks of a host need"), std::string::npos) << failure;
  for (const std::string& failure : failures({"one task", peak}, {"another", peak - 1}))
    EXPECT_NE(failure.find("but another has"), std::string::npos) << failure;
}

TEST(Fit, AGpuHoldsThePeakAndItsHostWhatIsOffloaded) {
  Workload workload = workload_on(1);
  workload.engine.layout.offload.optimizer = MemoryTier::kHost;
  const RankMemory memory = DryRunner({.kind = DeviceKind::kCuda}).run(workload, 0).memory;
  const auto check = [&](int64_t gpu, int64_t host) {
    World alone;
    require_fit(alone, workload, {.kind = DeviceKind::kCuda, .memory_bytes = gpu},
                {{MemoryLimit{"the host", host}}});
  };
  EXPECT_GT(memory.on_device(), memory.peak + kGpuContextBytes);
  check(memory.on_device(), memory.host);
  EXPECT_TRUE(is_refused([&] { check(memory.on_device() - 1, kGiB); },
                         {"its GPU", "optimizer 0.00", "its libraries"}));
  EXPECT_TRUE(is_refused([&] { check(2 * kGiB, memory.host - 1); }, {"the host has", "nvme"}));
}

}  // namespace
}  // namespace megalith
