#include "train/trainer.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include "device/cpu/cpu_device.h"
#include "support/models.h"
#include "support/refusal.h"

namespace megalith {
namespace {

EngineSettings small_model(int64_t seq_length, DType precision = DType::kF32) {
  return {.model = test_model({{"positions", "rotary"}}),
          .precision = precision,
          .seq_length = seq_length};
}

GlobalBatch global_batch(int64_t seq_length) {
  std::vector<int64_t> text(seq_length + 1);
  for (size_t i = 0; i < text.size(); ++i) text[i] = static_cast<int64_t>(i * i % 257);
  GlobalBatch batch{.micro_batches = {{}, {}}, .targets = 2 * seq_length};
  for (int64_t i = 0; i < 2; ++i) batch.micro_batches[i].append(text, i, {}, {});
  return batch;
}

int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

TEST(Trainer, TakesNothingFromTheSystemOnceItIsWarm) {
  for (const DType precision : {DType::kF32, DType::kBF16, DType::kF16}) {
    CpuDevice device(1);
    World alone;
    Mesh mesh(alone, device, {});
    Trainer trainer(device, mesh, small_model(512, precision), {});
    trainer.weights().initialise(1);
    const GlobalBatch batch = global_batch(512);
    const auto train = [&](int steps) {
      for (int i = 0; i < steps; ++i) EXPECT_FALSE(trainer.step(batch, {1, 1e-3}).skipped);
    };
    train(3);
    const MemoryUse before = device.memory();
    const int64_t faults_before = page_faults();
    train(20);
    EXPECT_LT(page_faults() - faults_before, 20) << "a new page in every step";
    EXPECT_EQ(device.memory().reserved, before.reserved);
    EXPECT_EQ(device.memory().peak, before.peak);
    EXPECT_EQ(device.memory().allocated, before.allocated);
  }
}

TEST(Trainer, MemoryIsLinearInTheSequenceLength) {
  const auto peak_at = [](int64_t seq_length) {
    CpuDevice device(1);
    World alone;
    Mesh mesh(alone, device, {});
    EngineSettings settings = small_model(seq_length);
    settings.model = test_model({{"positions", "rotary"}, {"attention_dropout", 0}});
    Trainer(device, mesh, settings, {}).step(global_batch(seq_length), {});
    return device.memory().peak;
  };
  EXPECT_LE(peak_at(8192), 8 * peak_at(1024));
}

TEST(Trainer, RefusesAModelThatCannotFitBeforeTouchingMemory) {
  CpuDevice device(1);
  World alone;
  Mesh mesh(alone, device, {});
  EngineSettings settings = small_model(8);
  settings.model = test_model({{"hidden", 1 << 22}, {"mlp_width", 1 << 22}});
  EXPECT_TRUE(is_refused([&] { Trainer(device, mesh, settings, {}); }, {"GiB", "--hidden-size"}));
}

}  // namespace
}  // namespace megalith
