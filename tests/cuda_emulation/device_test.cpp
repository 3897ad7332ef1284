// The CUDA device itself.
#include <gtest/gtest.h>

#include <numeric>
#include <thread>

#include "device/cuda/runtime.h"
#include "device/open.h"
#include "device/stopwatch.h"
#include "kernels/copy.h"
#include "machine.h"
#include "support/refusal.h"

namespace megalith {
namespace {

using emulation::Machine;
using emulation::machine;

std::unique_ptr<Device> open_on(const Machine& found) {
  machine() = found;
  return open_device({.kind = DeviceKind::kCuda}).device;
}

TEST(CudaDevice, SaysWhatItFound) {
  EXPECT_EQ(open_on({})->description(), "cuda (Emulated GPU, 80 GiB, emulated cuDNN)");
  EXPECT_EQ(open_on({.has_cudnn = false})->description(),
            "cuda (Emulated GPU, 80 GiB, slower attention, as cuDNN is missing)");
}

TEST(CudaDevice, IsChosenUnlessItIsHidden) {
  machine() = {};
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  EXPECT_EQ(open_device({}).device->kind(), DeviceKind::kCpu);
  unsetenv("CUDA_VISIBLE_DEVICES");
  EXPECT_EQ(open_device({}).device->kind(), DeviceKind::kCuda);
  EXPECT_EQ(open_device({DeviceKind::kCpu}).device->kind(), DeviceKind::kCpu);
}

TEST(CudaDevice, CanBeMadeCurrentInAnotherThread) {
  machine() = {.gpus = 2};
  const auto device = open_device({.kind = DeviceKind::kCuda, .local_rank = 1}).device;
  std::thread([&] {
    EXPECT_EQ(current_gpu(), 0);
    device->make_current();
    EXPECT_EQ(current_gpu(), 1);
  }).join();
}

TEST(CudaDevice, NamesWhatIsMissingOrTooOld) {
  EXPECT_TRUE(is_refused([] { open_on({.driver_version = 0}); }, {"--device cuda", "no NVIDIA"}));
  EXPECT_TRUE(is_refused([] { open_on({.driver_version = 11040}); }, {"11.4", "update the"}));
  EXPECT_TRUE(is_refused([] { open_on({.gpus = 0}); }, {"no CUDA-capable", "nvidia-smi"}));
  EXPECT_TRUE(is_refused([] { open_on({.capability = 75}); }, {"7.5", "8.0", "--device cpu"}));
}

void expect_no_room(const Machine& found, std::initializer_list<const char*> parts) {
  try {
    const auto device = open_on(found);
    const Tensor first = device->empty(DType::kU8, {1, 1});
    device->empty(DType::kU8, {3, kGiB});
    FAIL() << "it fitted";
  } catch (const Error& error) {
    for (const char* part : parts) {
      EXPECT_NE(std::string_view(error.what()).find(part), std::string::npos) << error.what();
    }
  }
}

TEST(CudaDevice, SaysHowMuchMemoryItLacks) {
  expect_no_room({.memory_bytes = kGiB},
                 {"holds 16 MiB", "another 3072 MiB", "1024 MiB", "--micro-batch-size"});
  expect_no_room({.memory_bytes = kGiB, .has_virtual_memory = false},
                 {"holds 512 MiB", "another 3072 MiB", "1024 MiB", "--micro-batch-size"});
  expect_no_room({.taken_bytes = 78 * kGiB}, {"2048 of", "something else holds", "nvidia-smi"});
}

TEST(CudaDevice, CanGiveEachTensorMemoryOfItsOwn) {
  setenv("MEGALITH_SEPARATE_TENSORS", "1", 1);
  const auto device = open_on({});
  unsetenv("MEGALITH_SEPARATE_TENSORS");
  const Tensor kept = device->empty(DType::kF32, {1, 3});
  {
    const Tensor passing = device->empty_like(kept);
    launch(*device, Fill{passing, 7});
    launch(*device, Copy{passing, {kept}});
    EXPECT_EQ(device->memory().reserved, 24);
  }
  EXPECT_EQ(device->memory().reserved, 12);
  EXPECT_EQ(*kept.data<float>(0, 2), 7) << "the work ends before its memory is freed";
}

TEST(CudaDevice, IsProfiledWithoutWaiting) {
  const auto device = open_on({});
  const Tensor tensor = device->empty(DType::kF32, {1, 1});
  *tensor.data<float>() = 0;
  Profile::Rows rows;
  Profile profile(*device, rows);
  for (const float value : {1.0F, 2.0F}) launch(*device, Fill{tensor, value});
  EXPECT_EQ(*tensor.data<float>(), 0);
  profile.synchronize();
  const Profile::Row& row = rows.at({"Fill", ""});
  EXPECT_EQ(row.calls, 2);
  EXPECT_EQ(row.bytes, 8);
  EXPECT_DOUBLE_EQ(row.seconds, 0.002);
}

TEST(CudaDevice, IsTimedWithoutWaiting) {
  const auto device = open_on({});
  const Tensor tensor = device->indices(std::vector<int64_t>{1});
  int64_t value = 0;
  device->download(tensor, &value);
  Timers timers;
  timers.turn_on(*device);
  for (const int64_t next : {2, 3}) {
    const auto lap = timers.time(Phase::kForward);
    device->upload(&next, tensor);
  }
  EXPECT_EQ(*tensor.data<int64_t>(), 1);
  EXPECT_DOUBLE_EQ(timers.take()[Phase::kForward], 0.002);
  EXPECT_EQ(*tensor.data<int64_t>(), 3);
}

TEST(CudaDevice, UploadsWithoutWaiting) {
  const auto device = open_on({});
  const Tensor tensor = device->indices(std::vector<int64_t>{1});
  int64_t value = 0;
  device->download(tensor, &value);
  for (value = 2; value <= 10'000; ++value) device->upload(&value, tensor);
  EXPECT_EQ(*tensor.data<int64_t>(), 1) << "the emulation runs a copy only when it is waited for";
  device->download(tensor, &value);
  EXPECT_EQ(value, 10'000);
}

TEST(CudaDevice, UploadsMoreThanTheStagingRingHolds) {
  const auto device = open_on({});
  std::vector<int64_t> values(9'000'001);
  std::iota(values.begin(), values.end(), 0);
  device->indices(std::span(values).first(3));
  std::vector<int64_t> back(values.size());
  device->download(device->indices(values), back.data());
  EXPECT_TRUE(back == values);
}

TEST(CudaDevice, HasFp8FromAdaOn) {
  EXPECT_FALSE(open_on({.capability = 86})->has_fp8());
  EXPECT_TRUE(open_on({.capability = 89})->has_fp8());
}

}  // namespace
}  // namespace megalith
