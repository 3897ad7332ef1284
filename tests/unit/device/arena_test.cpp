#include "device/arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <set>

#include "base/error.h"
#include "base/random.h"

#include "device/cpu/cpu_device.h"

namespace megalith {
namespace {

constexpr int64_t kUnit = Arena::kAlignment;
constexpr int64_t kChunk = 16 * kUnit;

using Block = std::shared_ptr<std::byte>;

class ArenaTest : public testing::Test {
 protected:
  Block reserve(int64_t bytes) {
    if (system_is_full) fail("out of memory");
    reservations.push_back(bytes);
    return {static_cast<std::byte*>(std::aligned_alloc(kUnit, bytes)), std::free};
  }

  /// Takes and returns blocks of many sizes in no order, and gives their addresses. Each block is
  /// filled with a mark of its own, which must still be there at its end.
  std::vector<std::byte*> busy_step() {
    struct Marked {
      Block block;
      int64_t bytes;
      std::byte mark;
    };
    std::vector<Marked> live(20);
    std::vector<std::byte*> addresses;
    for (int i = 0; i < 500; ++i) {
      const RandomBits draw = random_bits({}, 0, i);
      auto& [block, bytes, mark] = live[draw.words[0] % live.size()];
      EXPECT_EQ(std::count(block.get(), block.get() + bytes, mark), bytes);
      bytes = 1 + draw.words[1] % (i % 50 == 49 ? 3 * kChunk : kChunk / 3);
      mark = static_cast<std::byte>(i);
      block = arena.allocate(bytes);
      std::fill_n(block.get(), bytes, mark);
      addresses.push_back(block.get());
    }
    return addresses;
  }

  bool system_is_full = false;
  std::vector<int64_t> reservations;
  Arena arena{[this](int64_t bytes) { return reserve(bytes); }, kChunk};
};

TEST_F(ArenaTest, PacksAlignedBlocksIntoAChunk) {
  EXPECT_TRUE(reservations.empty());
  const Block empty = arena.allocate(0);
  const Block odd = arena.allocate(kUnit + 1);
  const Block last = arena.allocate(1);
  EXPECT_EQ(odd.get(), empty.get() + kUnit);
  EXPECT_EQ(last.get(), empty.get() + 3 * kUnit);
  EXPECT_EQ(reservations, std::vector{kChunk});
}

TEST_F(ArenaTest, ALargeRequestGetsAChunkOfItsOwnSize) {
  const Block large = arena.allocate(kChunk + 1);
  EXPECT_EQ(reservations, std::vector{kChunk + kUnit});
}

TEST_F(ArenaTest, TakesTheFirstGapThatFits) {
  std::vector<Block> blocks;
  for (const int64_t units : {1, 1, 3, 1, 2, 1}) blocks.push_back(arena.allocate(units * kUnit));
  const std::byte* small = blocks[0].get();
  const std::byte* roomy = blocks[2].get();
  blocks[4] = blocks[2] = blocks[0] = nullptr;
  EXPECT_EQ(arena.allocate(2 * kUnit).get(), roomy);
  EXPECT_EQ(arena.allocate(kUnit).get(), small);
}

TEST_F(ArenaTest, GapsJoinInAnyOrderOfRelease) {
  int order[] = {0, 1, 2, 3};
  do {
    Block blocks[4];
    for (Block& block : blocks) block = arena.allocate(kChunk / 4);
    const std::byte* start = blocks[0].get();
    for (const int i : order) blocks[i] = nullptr;
    ASSERT_EQ(arena.allocate(kChunk).get(), start);
  } while (std::ranges::next_permutation(order).found);
  EXPECT_EQ(reservations.size(), 1);
}

TEST_F(ArenaTest, GapsOfTwoChunksStayApart) {
  // The first chunk's gap ends at the offset at which the second chunk's starts.
  Block blocks[4];
  for (Block& block : blocks) block = arena.allocate(kChunk / 2);
  blocks[0] = blocks[3] = nullptr;
  const Block whole = arena.allocate(kChunk);
  EXPECT_EQ(reservations.size(), 3);
}

TEST_F(ArenaTest, ARepeatedStepGetsTheSameAddressesAndReservesNothing) {
  const std::vector<std::byte*> first = busy_step();
  const std::vector<int64_t> reserved = reservations;
  ASSERT_GT(reserved.size(), 3);
  EXPECT_EQ(busy_step(), first);
  EXPECT_EQ(reservations, reserved);
  EXPECT_EQ(arena.use().allocated, 0);
}

TEST_F(ArenaTest, CountsWhatIsAllocatedItsPeakAndWhatIsReserved) {
  Block first = arena.allocate(10 * kUnit);
  Block second = arena.allocate(7 * kUnit - 1);
  const Block second_owner = second;
  first = second = nullptr;
  const Block third = arena.allocate(1);
  EXPECT_EQ(arena.use().allocated, 8 * kUnit);
  EXPECT_EQ(arena.use().peak, 17 * kUnit);
  EXPECT_EQ(arena.use().reserved, 2 * kChunk);
}

TEST_F(ArenaTest, ReservesAWholeJobAsOneChunk) {
  arena.reserve(AddressRange::kStepBytes - 1);
  busy_step();
  EXPECT_EQ(reservations, std::vector{AddressRange::kStepBytes});
  EXPECT_EQ(arena.use().reserved, AddressRange::kStepBytes);
}

TEST_F(ArenaTest, GoesOnAfterTheSystemRefuses) {
  const Block held = arena.allocate(kUnit);
  system_is_full = true;
  EXPECT_THROW(arena.allocate(kChunk), Error);
  EXPECT_EQ(arena.use().peak, kUnit);
  EXPECT_EQ(arena.use().reserved, kChunk);
  EXPECT_EQ(arena.allocate(kChunk - kUnit).get(), held.get() + kUnit);
}

class CountedRange final : public AddressRange {
 public:
  explicit CountedRange(int64_t& mapped) : mapped_(mapped) {}
  std::byte* start() const override { return std::bit_cast<std::byte*>(kGiB); }
  void extend(int64_t bytes) override {
    if (mapped_ + bytes > kGiB) fail("out of memory");
    mapped_ += bytes;
  }

 private:
  int64_t& mapped_;
};

TEST(AddressRange, GrowsOnlyByWhatTheLastGapLacks) {
  constexpr int64_t kStep = AddressRange::kStepBytes;
  int64_t mapped = 0;
  Arena arena(std::make_unique<CountedRange>(mapped));
  const Block first = arena.allocate(1);
  arena.allocate(3 * kStep);
  EXPECT_EQ(arena.allocate(4 * kStep).get(), first.get() + kUnit);
  EXPECT_EQ(mapped, 5 * kStep);
  EXPECT_THROW(arena.allocate(kGiB), Error);
  arena.reserve(7 * kStep);
  EXPECT_EQ(arena.allocate(6 * kStep).get(), first.get() + kUnit);
  EXPECT_EQ(mapped, 7 * kStep);
  EXPECT_EQ(arena.use().reserved, mapped);
}

TEST(CpuDevice, KeepsLargeBlocksFromRoundDistances) {
  constexpr int64_t kRound = int64_t{1} << 28;
  CpuDevice device(1);
  std::vector<Tensor> blocks;
  std::set<uintptr_t> places;
  for (int i = 0; i < 4; ++i) {
    blocks.push_back(device.empty(DType::kU8, {1, kRound}));
    places.insert(reinterpret_cast<uintptr_t>(blocks.back().data()) % kRound);
  }
  EXPECT_EQ(places.size(), blocks.size());
}

}  // namespace
}  // namespace megalith
