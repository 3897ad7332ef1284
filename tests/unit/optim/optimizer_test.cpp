#include "optim/optimizer.h"

#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <vector>

#include "device/cpu/cpu_device.h"
#include "kernels/sum.h"

namespace megalith {
namespace {

Shard whole_shard(Device& device, const Unit& unit) {
  return {.unit = &unit,
          .held = {0, unit.size()},
          .owned = {0, unit.size()},
          .is_whole = true,
          .master = flat_zeros(device, DType::kF32, unit.size()),
          .gradient = flat_zeros(device, DType::kF32, unit.size())};
}

ModelStatistics after_one_step(OptimizerKind kind) {
  CpuDevice device(1);
  World alone;
  Mesh mesh(alone, device, {});
  Unit unit;
  // A row, a copy of another rank's row, and two rows of padding.
  const Parameter* parameter =
      unit.add({"a", Placement::rows({2, 3}, {{{0, 1}}, {{1, 1}, true}}, 4)});
  const Shard shard = whole_shard(device, unit);
  const float weights[] = {2, -6, 3, 100, 100, 100};
  const float gradient[] = {-6, 0, 8, 0, 0, 100};
  device.upload(weights, parameter->within(shard.master).row_range(0, 2));
  device.upload(gradient, parameter->within(shard.gradient).row_range(0, 2));

  Optimizer optimizer(device, mesh, {shard},
                      {.kind = kind, .clip = 0, .beta1 = 0.5, .beta2 = 0.75});
  optimizer.step({}, zero_totals(device, {1, 1}));
  EXPECT_FALSE(optimizer.statistics(false).first_moment);
  return optimizer.statistics(true);
}

void expect_magnitudes(const std::optional<Magnitudes>& found, const Magnitudes& expected) {
  const Magnitudes magnitudes = found.value_or(Magnitudes());
  EXPECT_DOUBLE_EQ(magnitudes.l2, expected.l2);
  EXPECT_EQ(magnitudes.l1, expected.l1);
  EXPECT_EQ(magnitudes.largest, expected.largest);
}

TEST(Optimizer, StatisticsLeaveOutCopiesAndPadding) {
  const ModelStatistics adam = after_one_step(OptimizerKind::kAdam);
  EXPECT_EQ(adam.zero_gradients, 1);
  expect_magnitudes(adam.weights, {7, 11, 6});
  expect_magnitudes(adam.first_moment, {5, 7, 4});
  expect_magnitudes(adam.second_moment, {std::hypot(9, 16), 25, 16});
  expect_magnitudes(adam.second_moment_root, {5, 7, 4});
}

TEST(Optimizer, StatisticsHaveOnlyTheMomentsThatAreKept) {
  const ModelStatistics sgd = after_one_step(OptimizerKind::kSgd);
  expect_magnitudes(sgd.first_moment, {10, 14, 8});
  EXPECT_FALSE(sgd.second_moment);
  const ModelStatistics adagrad = after_one_step(OptimizerKind::kAdagrad);
  expect_magnitudes(adagrad.second_moment_root, {10, 14, 8});
  EXPECT_FALSE(adagrad.first_moment);
}

/// Of one rank, with eight units of two equal matrices.
double muon_flops(const MeshShape& shape, int rank) {
  DryDevice device({});
  World world(static_cast<int>(shape.ranks()), rank);
  Mesh mesh(world, device, shape);
  std::deque<Unit> units(8);
  std::vector<Shard> shards;
  for (Unit& unit : units) {
    const Placement placement = Placement::rows({32, 16}, {{mesh.tensor.share().of(32)}});
    for (const char* name : {"a", "b"}) unit.add({name, placement, {}, true});
    shards.push_back(whole_shard(device, unit));
  }
  Optimizer(device, mesh, shards, {.kind = OptimizerKind::kMuon})
      .step({}, zero_totals(device, {1, 1}));
  return device.cost().flops;
}

TEST(Optimizer, RanksShareMuonsGemms) {
  const double alone = muon_flops({}, 0);
  EXPECT_EQ(alone, 16 * 6 * 2 * (2 * 32 * 16 * 16 + 16 * 16 * 16));
  for (int rank = 0; rank < 8; ++rank) {
    EXPECT_EQ(muon_flops({.tensor = 4, .data = 2}, rank), alone / 8);
  }
}

}  // namespace
}  // namespace megalith
