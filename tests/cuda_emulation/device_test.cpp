// The CUDA device itself, and its choice between cuDNN and our kernels.
#include <gtest/gtest.h>

#include <numeric>

#include "device/open.h"
#include "device/timers.h"
#include "kernels/attention.h"
#include "kernels/copy.h"
#include "machine.h"
#include "support/refusal.h"

namespace megalith {
namespace {

using emulation::Machine;
using emulation::machine;

std::unique_ptr<Device> open_on(const Machine& found, bool fast_attention = false) {
  machine() = found;
  return open_device({.kind = DeviceKind::kCuda, .fast_attention = fast_attention}).device;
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

TEST(CudaDevice, NamesWhatIsMissingOrTooOld) {
  EXPECT_TRUE(is_refused([] { open_on({.driver_version = 0}); }, {"--device cuda", "no NVIDIA"}));
  EXPECT_TRUE(is_refused([] { open_on({.driver_version = 11040}); }, {"11.4", "update the"}));
  EXPECT_TRUE(is_refused([] { open_on({.cards = 0}); }, {"no CUDA-capable", "nvidia-smi"}));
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
  profile.settle();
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

/// Five times: sets a new tensor to the round's number, adds it to a total 60 times, and reads
/// that.
float sum_in_graphs(const Machine& found) {
  machine() = found;
  const auto device = open_device({.kind = DeviceKind::kCuda, .uses_graphs = true}).device;
  std::vector<Tensor> terms;
  float total = 0;
  const Tensor sum = device->empty(DType::kF32, {1, 1});
  device->upload(&total, sum);
  for (const float round : {1.0F, 2.0F, 3.0F, 4.0F, 5.0F}) {
    launch(*device, Fill{terms.emplace_back(device->empty_like(sum)), round});
    for (int i = 0; i < 60; ++i) launch(*device, Copy{terms.back(), {sum, Write::kAdd}});
    device->download(sum, &total);
  }
  return total;
}

TEST(CudaGraphs, AreMadeOnceAndTakeNewOperands) {
  EXPECT_EQ(sum_in_graphs({}), 900);
  EXPECT_EQ(machine().graphs_launched, 10);
  EXPECT_EQ(machine().graphs_made, 2);
}

TEST(CudaGraphs, AreMadeAgainIfTheyCannotBeUpdated) {
  EXPECT_EQ(sum_in_graphs({.updates_graphs = false}), 900);
  EXPECT_EQ(machine().graphs_made, 10);
}

TEST(CudaGraphs, DoNotFailSilently) {
  EXPECT_THROW(sum_in_graphs({.launches_graphs = false}), Error);
}

struct Passes {
  std::vector<int64_t> cudnn_batches;
  std::vector<float> k_gradient;
};

/// Both passes over six sequences, with 4 heads over 2. The last may lack some tokens.
Passes attend(Device& device, DType type, int64_t length, int64_t head_size, Sight sight = {},
              int64_t lacking = 0) {
  const int64_t tokens = 6 * length - lacking;
  uint64_t draws = 0;
  const auto random = [&](int64_t heads) {
    const Tensor floats = device.empty(DType::kF32, {tokens, heads * head_size});
    Tensor rounded = device.empty(type, floats.shape());
    launch(device, FillNormal{floats, {++draws}, 0, floats.columns()});
    launch(device, Copy{floats, {rounded}});
    return rounded;
  };
  std::vector<int64_t> offsets;
  for (int64_t first = 0; first < tokens; first += length) offsets.push_back(first);
  offsets.push_back(tokens);
  const Segments segments = {device.indices(offsets), length};
  const Tensor log_sums = device.empty(DType::kF32, {tokens, 4});
  const AttentionBackward backward = {{random(4),
                                       random(2),
                                       random(2),
                                       head_size,
                                       sight,
                                       0.25F,
                                       segments,
                                       segments,
                                       {},
                                       {},
                                       random(4),
                                       log_sums},
                                      random(4),
                                      random(4),
                                      random(2),
                                      random(2)};
  launch(device, Attention{backward.operands});
  launch(device, backward);
  const Tensor result = device.empty(DType::kF32, backward.k_gradient.shape());
  launch(device, Copy{backward.k_gradient, {result}});
  std::vector<float> values(result.size());
  device.download(result, values.data());
  return {machine().cudnn_batches, values};
}

using Batches = std::vector<int64_t>;

TEST(CudaAttention, GivesCudnnOnlyWhatSuitsIt) {
  EXPECT_EQ(attend(*open_on({}), DType::kBF16, 64, 8).cudnn_batches, (Batches{6, 6}));
  EXPECT_EQ(attend(*open_on({}), DType::kBF16, 64, 136).cudnn_batches, Batches{6});
  EXPECT_EQ(attend(*open_on({}), DType::kF32, 64, 8).cudnn_batches, Batches{});
  EXPECT_EQ(attend(*open_on({}), DType::kBF16, 17, 8).cudnn_batches, Batches{});
  EXPECT_EQ(attend(*open_on({}), DType::kBF16, 64, 6).cudnn_batches, Batches{});
}

TEST(CudaAttention, GivesCudnnUnequalLengthsOnlyWithoutCausality) {
  const auto batches = [](Sight sight, int64_t lacking) {
    return attend(*open_on({}), DType::kBF16, 64, 8, sight, lacking).cudnn_batches;
  };
  EXPECT_EQ(batches({.is_causal = false}, 9), (Batches{6, 6}));
  EXPECT_EQ(batches({.window = 20}, 0), (Batches{6, 6}));
  EXPECT_EQ(batches({}, 9), Batches{});
}

TEST(CudaAttention, BoundsTheScoresThatCudnnKeeps) {
  constexpr int64_t kScoreBytes = int64_t{4} * 64 * 64 * 2;
  const auto attend_with_room_for = [](int64_t sequences, bool fast_attention = false) {
    const auto device = open_on({.memory_bytes = 16 * sequences * kScoreBytes}, fast_attention);
    machine() = {};  // The arena's chunks are larger than such a card.
    return attend(*device, DType::kF16, 64, 8);
  };
  const Passes whole = attend_with_room_for(6);
  const Passes halves = attend_with_room_for(5);
  EXPECT_EQ(whole.cudnn_batches, (Batches{6, 6}));
  EXPECT_EQ(halves.cudnn_batches, (Batches{6, 3, 3}));
  EXPECT_TRUE(halves.k_gradient == whole.k_gradient);
  EXPECT_EQ(attend_with_room_for(0).cudnn_batches, Batches{6});
  EXPECT_EQ(attend_with_room_for(0, true).cudnn_batches, (Batches{6, 6}));
}

}  // namespace
}  // namespace megalith
