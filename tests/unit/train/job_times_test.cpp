#include "train/job_times.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/machine.h"
#include "monitor/log_lines.h"
#include "support/thread_world.h"

namespace megalith {
namespace {

TEST(JobTimes, TheSlowestRankIsTheBusiestAndNotTheOneThatWaitsLongest) {
  run_ranks(4, [](World& world) {
    PhaseTimes own;
    own[Phase::kForward] = 0.25 + 0.01 * world.rank();
    own[Phase::kBatch] = world.rank() == 2 ? 0.5 : 0;
    own[Phase::kReduction] = world.rank() == 2 ? 0.125 : 2;
    const std::string lines = timer_lines({.level = 2}, reduce_times(world, own, false));
    EXPECT_THAT(lines, testing::HasSubstr(": (500.00, 500.00)\n    grads-all-reduce"));
    EXPECT_THAT(lines, testing::HasSubstr(": (125.00, 2000.00)\nslowest"));
    EXPECT_EQ(lines.substr(lines.rfind('\n') + 1),
              "slowest rank: 2 on " + host_name() + " | busy (ms): 770.00 | median (ms): 260.00");
  });
}

}  // namespace
}  // namespace megalith
