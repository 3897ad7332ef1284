#include <gtest/gtest.h>

#include <functional>

#include "base/error.h"
#include "base/integers.h"
#include "device/cpu/cpu_device.h"
#include "kernels/attention.h"
#include "kernels/copy.h"
#include "kernels/gemm.h"

namespace megalith {
namespace {

Tensor zeros(Device& device, DType type, Shape shape) {
  Tensor x = device.empty(type, shape);
  launch(device, Fill{x});
  return x;
}

void multiply(Device& device, DType type, Shape c, int64_t depth) {
  launch(device, Gemm{.a = zeros(device, type, {c.rows, depth}),
                      .b = zeros(device, type, {depth, c.columns}),
                      .c = {device.empty(type, c)}});
}

/// Both passes over one sequence, with two heads of 8.
void attend(Device& device, int64_t length, AttentionMask mask = {}, bool has_bias = false) {
  const auto tensor = [&] { return zeros(device, DType::kF32, {length, 16}); };
  const auto bias = [&] { return has_bias ? zeros(device, DType::kF32, {999, 2}) : Tensor(); };
  const Segments segments = Segments::upload(device, {0, length});
  const AttentionOperands operands{.q = tensor(),
                                   .k = tensor(),
                                   .v = tensor(),
                                   .head_size = 8,
                                   .mask = mask,
                                   .scale = 1,
                                   .query_segments = segments,
                                   .key_segments = segments,
                                   .relative_bias = bias(),
                                   .out = tensor(),
                                   .lse = device.empty(DType::kF32, {length, 2})};
  launch(device, Attention{operands});
  launch(device, AttentionBackward{operands, tensor(), tensor(), tensor(), tensor(), {bias()}});
}

void expect_the_real_peak(const std::function<void(Device&)>& work) {
  for (const int threads : {1, 3}) {
    CpuDevice real(threads);
    DryDevice dry({.threads = threads});
    work(real);
    work(dry);
    EXPECT_EQ(dry.memory().peak, real.memory().peak) << threads << " threads";
  }
}

TEST(DryDevice, TakesAsMuchMemoryAsTheCpu) {
  for (const DType type : {DType::kF32, DType::kBF16}) {
    expect_the_real_peak([&](Device& device) { multiply(device, type, {7, 33}, 5); });
    expect_the_real_peak([&](Device& device) { multiply(device, type, {256, 256}, 256); });
  }
  expect_the_real_peak([](Device& device) { attend(device, 300); });
  expect_the_real_peak([](Device& device) { attend(device, 300, {.is_causal = false}, true); });
}

TEST(DryDevice, CountsAGemmThatNoMachineCouldHold) {
  constexpr int64_t kSide = 1 << 22;
  DryDevice device({.kind = DeviceKind::kCuda});
  multiply(device, DType::kBF16, {kSide, kSide}, kSide);
  EXPECT_EQ(device.kind(), DeviceKind::kCuda);
  EXPECT_EQ(device.memory().peak, kSide * kSide * 2 * 3 + 32 * kMiB);
  EXPECT_EQ(device.cost().launches, 3);
  EXPECT_EQ(device.cost().flops, 2.0 * kSide * kSide * kSide);
  EXPECT_EQ(device.cost().bytes, 5.0 * 2 * kSide * kSide);
}

TEST(DryDevice, CountsOnlyTheScoresThatAreSeen) {
  const auto scores = [](AttentionMask mask) {
    DryDevice device({});
    attend(device, 4, mask);
    return device.cost().flops / ((2 + 5) * 2 * 16);
  };
  EXPECT_EQ(scores({}), 1 + 2 + 3 + 4);
  EXPECT_EQ(scores({.window = 3}), 1 + 2 + 3 + 3);
  EXPECT_EQ(scores({.window = 9}), 1 + 2 + 3 + 4);
  EXPECT_EQ(scores({.is_causal = false}), 4 * 4);
}

TEST(DryDevice, ChecksOperands) {
  DryDevice device({});
  EXPECT_THROW(
      launch(device, Copy{device.empty(DType::kF32, {2, 3}), {device.empty(DType::kF32, {3, 2})}}),
      Error);
}

}  // namespace
}  // namespace megalith
