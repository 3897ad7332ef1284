#include "monitor/log_lines.h"

#include <gtest/gtest.h>

namespace megalith {
namespace {

TEST(TimerLines, TheSlowestRankIsTheBusiestAndNotTheOneThatWaitsLongest) {
  std::vector<RankTimes> ranks = {{.host = "a"}, {.host = "a"}, {.host = "b"}, {.host = "b"}};
  for (RankTimes& rank : ranks) {
    rank.phases[Phase::kForward] = 0.25;
    rank.phases[Phase::kReduction] = 2;
  }
  ranks[2].phases[Phase::kBatch] = 0.5;
  ranks[2].phases[Phase::kReduction] = 0.125;
  const std::string lines = timer_lines({.level = 1}, ranks);
  EXPECT_EQ(lines.substr(lines.rfind('\n') + 1),
            "slowest rank: 2 on b | busy (ms): 750.00 | median (ms): 250.00");
}

}  // namespace
}  // namespace megalith
