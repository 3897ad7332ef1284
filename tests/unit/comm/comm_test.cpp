#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/machine.h"
#include "comm/failure.h"
#include "comm/heartbeat.h"
#include "comm/self_test.h"
#include "device/cpu/cpu_device.h"
#include "support/thread_world.h"

namespace megalith {
namespace {

using testing::ElementsAre;

TEST(Failure, NamesItsRankUnlessAllMetIt) {
  run_ranks(3, [](World& world) {
    world.heartbeat().enter(Activity::kSave, 7);
    const Failure bad{2, "bad\nflag"};
    EXPECT_FALSE(failure_of_job(world, {}));
    EXPECT_EQ(failure_of_job(world, bad).message, "bad\nflag");
    const std::vector<Failure> own = {{}, bad, {1, "other"}};
    const Failure first = failure_of_job(world, own[world.rank()]);
    EXPECT_EQ(first.status, 2);
    EXPECT_EQ(first.message,
              "rank 1 on " + host_name() + ": bad\nflag (during the save at iteration 7)");
  });
}

class Worlds : public testing::TestWithParam<int> {
 protected:
  template <class Action>
  static void on_all_ranks(const Action& action) {
    EXPECT_EQ(run_ranks(GetParam(), action, 3), std::vector<std::string>(GetParam()));
  }

  static std::vector<std::string> numbers(int first, int end) {
    std::vector<std::string> texts(end - first);
    for (std::string& text : texts) text = std::to_string(first++);
    return texts;
  }
};

TEST_P(Worlds, BroadcastFromAnyRankAndReduceInRankOrder) {
  on_all_ranks([](World& world) {
    const std::string own = std::to_string(world.rank());
    for (int root = 0; root < world.size(); ++root)
      EXPECT_EQ(world.broadcast(own, root), std::to_string(root));
    EXPECT_EQ(world.exchange(own), numbers(0, world.size()));
    EXPECT_EQ(world.sum(world.rank()), world.size() * (world.size() - 1) / 2);
    EXPECT_EQ(world.max(world.rank()), world.size() - 1);
    EXPECT_EQ(world.first_rank_where(world.rank() >= world.size() / 2), world.size() / 2);
  });
}

TEST_P(Worlds, DeliverEachTextOnce) {
  on_all_ranks([](World& world) {
    AddressedTexts texts;
    std::set<std::string> expected = {"from all"};
    for (int other = 0; other < world.size(); ++other) {
      texts.insert({{other, fmt::format("{} to {}", world.rank(), other)}, {other, "from all"}});
      expected.insert(fmt::format("{} to {}", other, world.rank()));
    }
    EXPECT_THAT(world.deliver(texts), testing::ElementsAreArray(expected));
  });
}

TEST_P(Worlds, KnowTheRanksOfTheirHost) {
  on_all_ranks([](World& world) {
    const int first = world.rank() / 3 * 3;
    EXPECT_EQ(world.host().rank(), world.rank() - first);
    EXPECT_EQ(world.host().exchange(std::to_string(world.rank())),
              numbers(first, std::min(first + 3, world.size())));
  });
}

TEST_P(Worlds, DoEachItemOfSharedWorkOnce) {
  on_all_ranks([](World& world) {
    int done = 0;
    const auto work = [&](int64_t item) {
      ++done;
      return std::to_string(item);
    };
    EXPECT_EQ(world.share_work(7, work), numbers(0, 7));
    EXPECT_EQ(world.sum(done), 7);
    EXPECT_LE(done, 7 / world.size() + 1);
  });
}

INSTANTIATE_TEST_SUITE_P(Ranks, Worlds, testing::Values(1, 2, 5, 8, 13));

TEST(SelfTest, FindsWhatIsFarBelowTheMedian) {
  EXPECT_THAT(find_slow(std::vector<double>{10, 6, 9, 30, 11}, 0.7), ElementsAre(1));
  EXPECT_THAT(find_slow(std::vector<double>{4, 10}, 0.7), ElementsAre(0));
  EXPECT_THAT(find_slow({}, 0.7), ElementsAre());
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

}  // namespace
}  // namespace megalith
