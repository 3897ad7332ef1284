#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/machine.h"
#include "comm/failure.h"
#include "comm/heartbeat.h"
#include "comm/self_test.h"
#include "device/cpu/cpu_device.h"

namespace megalith {
namespace {

using testing::ElementsAre;

TEST(Failure, NamesItsRankUnlessAllMetIt) {
  const World world;
  world.heartbeat().enter(Activity::kSave, 7);
  const std::string bad = serialize_failure({2, "bad\nflag"}, world);
  EXPECT_FALSE(failure_of_job(std::vector<std::string>(2)));
  EXPECT_EQ(failure_of_job(std::vector{bad, bad}).message, "bad\nflag");
  const Failure first =
      failure_of_job(std::vector{std::string(), bad, serialize_failure({1, "other"}, world)});
  EXPECT_EQ(first.status, 2);
  EXPECT_EQ(first.message,
            "rank 1 on " + host_name() + ": bad\nflag (during the save at iteration 7)");
}

TEST(Heartbeat, ExemptsARankOutsideAnyActivityUnlessItWaitsForOthers) {
  Heartbeat heartbeat;
  heartbeat.set_spinning();
  heartbeat.enter(Activity::kStep);
  EXPECT_FALSE(heartbeat.is_exempt_from_timeout());
  heartbeat.leave();
  EXPECT_TRUE(heartbeat.is_exempt_from_timeout());
  heartbeat.set_waiting(true);
  EXPECT_FALSE(heartbeat.is_exempt_from_timeout());
}

TEST(SelfTest, NoticesATransportThatDeliversNothing) {
  CpuDevice device(1);
  Group group(device, 3, 1, nullptr);
  for (const Collective kind : kCollectives) {
    EXPECT_FALSE(check_collective(group, device, kind, DType::kBF16, 5)) << name_of(kind);
  }
}

TEST(SelfTest, FindsWhatIsFarBelowTheMedian) {
  EXPECT_THAT(find_slow(std::vector<double>{10, 6, 9, 30, 11}, 0.7), ElementsAre(1));
  EXPECT_THAT(find_slow(std::vector<double>{4, 10}, 0.7), ElementsAre(0));
  EXPECT_THAT(find_slow({}, 0.7), ElementsAre());
}

}  // namespace
}  // namespace megalith
