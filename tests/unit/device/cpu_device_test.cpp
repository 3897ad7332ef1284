#include "device/cpu/cpu_device.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace megalith {
namespace {

TEST(CpuDevice, RunsEachTaskOnceInsideTheWorkspace) {
  constexpr int64_t kScratchFloats = 100;
  for (const int threads : {1, 2, 5}) {
    CpuDevice device(threads);
    for (const int64_t count : {0, 1, 3, 5, 64}) {
      const int64_t bytes = device.scratch_bytes(count, kScratchFloats);
      const auto* workspace = static_cast<const float*>(device.workspace(bytes));
      std::vector<std::atomic<int>> runs(count);
      device.run_tasks(count, kScratchFloats, [&](int64_t task, const float* scratch) {
        ++runs[task];
        EXPECT_LE((scratch + kScratchFloats - workspace) * size_of(DType::kF32), bytes);
      });
      for (const std::atomic<int>& times : runs) EXPECT_EQ(times, 1);
    }
  }
}

TEST(CpuDevice, GivesTheTasksOfABusyThreadToTheOthers) {
  constexpr int kTasks = 8;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  std::atomic<int> finished = 0;
  int finished_before_the_first = 0;
  CpuDevice(2).run_tasks(kTasks, 0, [&](int64_t task, float* /*scratch*/) {
    if (task == 0) {
      while (finished < kTasks - 1 && std::chrono::steady_clock::now() < deadline)
        std::this_thread::yield();
      finished_before_the_first = finished;
    }
    ++finished;
  });
  EXPECT_EQ(finished_before_the_first, kTasks - 1);
}

}  // namespace
}  // namespace megalith
