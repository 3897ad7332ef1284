#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/machine.h"
#include "comm/failure.h"
#include "comm/pulse.h"
#include "comm/seat.h"
#include "comm/self_test.h"
#include "device/cpu/cpu_device.h"

namespace megalith {
namespace {

using testing::ElementsAre;
using Masks = std::vector<std::vector<int>>;

TEST(LocalRank, RanksWithOneMaskShareIt) {
  const Masks masks(3, {0, 1, 2, 3, 4, 5});
  EXPECT_EQ(seat_among(masks, 2, 6).cores, 2);
  EXPECT_EQ(seat_among(masks, 2, 6).idle_cores, 0);
}

TEST(LocalRank, ARankThatIsBoundKeepsItsCores) {
  const Masks masks = {{0, 1, 2}, {4, 5, 6}};
  EXPECT_EQ(seat_among(masks, 1, 8).cores, 3);
  EXPECT_EQ(seat_among(masks, 1, 8).idle_cores, 2);
}

TEST(LocalRank, RanksThatAreBoundToASocketShareThatSocket) {
  const Masks masks = {{0, 1, 2, 3}, {4, 5, 6, 7}, {0, 1, 2, 3}, {4, 5, 6, 7}};
  EXPECT_EQ(seat_among(masks, 0, 8).cores, 2);
}

TEST(LocalRank, AQuotaIsSharedTooAndLeavesEachRankOneCore) {
  const Masks masks(2, {0, 1, 2, 3, 4, 5, 6, 7});
  EXPECT_EQ(seat_among(masks, 0, 4).cores, 2);
  EXPECT_EQ(seat_among(masks, 0, 1).cores, 1);
}

TEST(Failure, NamesItsRankUnlessAllMetIt) {
  const World world;
  world.pulse().enter(Activity::kSave, 7);
  const std::string bad = to_text({2, "bad\nflag"}, world);
  EXPECT_FALSE(failure_of_job(std::vector<std::string>(2)));
  EXPECT_EQ(failure_of_job(std::vector{bad, bad}).message, "bad\nflag");
  const Failure first =
      failure_of_job(std::vector{std::string(), bad, to_text({1, "other"}, world)});
  EXPECT_EQ(first.status, 2);
  EXPECT_EQ(first.message,
            "rank 1 on " + host_name() + ": bad\nflag (during the save at iteration 7)");
}

TEST(Heartbeat, ExcusesARankOutsideAnyActivityUnlessItWaitsForOthers) {
  Heartbeat pulse;
  pulse.set_spinning();
  pulse.enter(Activity::kStep);
  EXPECT_FALSE(pulse.is_excused());
  pulse.leave();
  EXPECT_TRUE(pulse.is_excused());
  pulse.set_waiting(true);
  EXPECT_FALSE(pulse.is_excused());
}

TEST(SelfTest, NoticesATransportThatDeliversNothing) {
  CpuDevice device(1);
  Group group(device, 3, 1, nullptr);
  for (const Collective kind : kCollectives) {
    EXPECT_FALSE(gives_right_values(group, device, kind, DType::kBF16, 5)) << name_of(kind);
  }
}

TEST(SelfTest, FindsWhatIsFarBelowTheMedian) {
  EXPECT_THAT(find_slow(std::vector<double>{10, 6, 9, 30, 11}, 0.7), ElementsAre(1));
  EXPECT_THAT(find_slow(std::vector<double>{4, 10}, 0.7), ElementsAre(0));
  EXPECT_THAT(find_slow({}, 0.7), ElementsAre());
}

}  // namespace
}  // namespace megalith
