#include "zero/reducer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <set>
#include <vector>

namespace megalith {
namespace {

/// One rank, whose links only list their messages, and count those that have not been waited for.
class CountingWorld final : public World {
 public:
  explicit CountingWorld(int ranks = 2, int own = 0) : World(ranks, own) {}

  std::unique_ptr<Link> connect(Device& /*device*/, const GroupPlace& /*place*/) override {
    return std::make_unique<CountingLink>(*this);
  }

  std::vector<Collective> started;
  int in_flight = 0;
  int most_in_flight = 0;
  std::set<const Link*> gathering_links;
  std::set<const Link*> reducing_links;

 private:
  struct CountedTransfer final : Transfer {
    explicit CountedTransfer(int& counter) : count(counter) { ++count; }
    void wait() override { --count; }

    int& count;
  };

  struct CountingLink final : Link {
    explicit CountingLink(CountingWorld& of) : world(of) {}

    std::unique_ptr<Transfer> start(const Message& message) override {
      world.started.push_back(message.kind);
      const bool gathers = message.kind == Collective::kAllGather;
      (gathers ? world.gathering_links : world.reducing_links).insert(this);
      auto transfer = std::make_unique<CountedTransfer>(world.in_flight);
      world.most_in_flight = std::max(world.most_in_flight, world.in_flight);
      return transfer;
    }

    CountingWorld& world;
  };
};

/// How many reductions go on during the backward pass that follows each of these units.
std::vector<int> left_in_flight(const ZeroSettings& settings, const std::vector<int64_t>& sizes) {
  DryDevice device({});
  CountingWorld world;
  Mesh mesh(world, device, {.data = 2});
  std::deque<Unit> units;
  std::vector<HeldUnit> held;
  held.reserve(sizes.size());
  for (const int64_t size : sizes) {
    units.emplace_back().add({"weight", Placement::whole({size, 256})});
    held.push_back({&units.back()});
  }
  const Weights weights(device, mesh, held, settings);
  Reducer reducer(device, mesh, held, weights);
  std::vector<int> counts;
  counts.reserve(held.size());
  for (const HeldUnit& one : held) {
    reducer.reduce({&one.unit, 1}, /*is_last_micro_batch=*/true);
    counts.push_back(world.in_flight);
  }
  reducer.finish();
  EXPECT_EQ(world.in_flight, 0);
  EXPECT_EQ(world.most_in_flight, 2);
  return counts;
}

TEST(Reducer, KeepsTwoReductionsInFlightUnlessTheirBuffersAreTooLarge) {
  const std::vector<int64_t> sizes = {8, 8, 2, 8};
  EXPECT_EQ(left_in_flight({.stage = 1}, sizes), (std::vector{1, 2, 2, 2}));
  EXPECT_EQ(left_in_flight({.stage = 2}, sizes), (std::vector{1, 1, 2, 2}));
  EXPECT_EQ(left_in_flight({.stage = 3, .sums = GradientSums::kBf16}, sizes),
            (std::vector{1, 2, 2, 2}));
}

/// Of three blocks at stage 2, on a rank of four that each have other experts.
std::vector<Collective> collectives_of_hybrid_rank(int rank, int64_t experts) {
  DryDevice device({});
  CountingWorld world(4, rank);
  Mesh mesh(world, device, {.data = 4, .experts = 4, .shards = 2});
  std::deque<Unit> units(6);
  std::vector<HeldUnit> held;
  held.reserve(units.size());
  for (Unit& unit : units) {
    unit.holds_experts = held.size() % 2 == 1;
    unit.add({"weight", Placement::whole({unit.holds_experts ? 8 * experts : 8, 256})});
    held.push_back({&unit});
  }
  const Weights weights(device, mesh, held, {.stage = 2});
  Reducer reducer(device, mesh, held, weights);
  for (const HeldUnit& one : held) reducer.reduce({&one.unit, 1}, /*is_last_micro_batch=*/true);
  EXPECT_GT(std::ranges::count(world.started, Collective::kAllReduce), 0);
  std::vector<Collective> during_backward_pass = world.started;
  reducer.finish();
  return during_backward_pass;
}

TEST(Reducer, StartsTheSameCollectivesOnCopiesWithMoreAndFewerExperts) {
  EXPECT_EQ(collectives_of_hybrid_rank(0, 2), collectives_of_hybrid_rank(2, 1));
}

TEST(Reducer, DoesNotShareALinkWithTheGathersOfStage3) {
  DryDevice device({});
  CountingWorld world;
  Mesh mesh(world, device, {.data = 2}, /*gathers_while_reducing=*/true);
  const Tensor whole = device.empty(DType::kF32, {1, 2});
  mesh.replicas.all_gather(whole.column_range(0, 1), whole).wait();
  mesh.replicas.reduce_scatter(whole, whole.column_range(0, 1)).wait();
  EXPECT_EQ(world.gathering_links.size(), 1U);
  EXPECT_EQ(world.reducing_links.size(), 1U);
  EXPECT_NE(world.gathering_links, world.reducing_links);
}

}  // namespace
}  // namespace megalith
