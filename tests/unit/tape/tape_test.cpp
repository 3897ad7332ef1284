#include "tape/tape.h"

#include <gtest/gtest.h>

#include <vector>

#include "device/cpu/cpu_device.h"
#include "support/host_values.h"

namespace megalith {
namespace {

class TapeTest : public testing::Test {
 protected:
  Tensor number(float value) { return tensor_of(device, {value}, {1, 1}); }
  float read(const Tensor& tensor) { return values_of(device, tensor)[0]; }

  /// An op, x^2, that counts how often it computes its result.
  Value square(const Value& x) {
    Value out;
    if (tape.needs_result()) {
      ++results;
      out.tensor = number(read(x.tensor) * read(x.tensor));
    }
    tape.record(out, [this, x](const Tensor& gradient) {
      x.slot->give(device, number(2 * read(x.tensor) * read(gradient)));
    });
    return out;
  }

  CpuDevice device{1};
  Tape tape{true};
  int results = 0;
};

TEST_F(TapeTest, SumsTheGradientsOfEveryUseAndSkipsWhatIsNotUsed) {
  const Value x{number(3)};
  square(x).slot->give(device, number(1));
  square(x).slot->give(device, number(10));
  square(x);
  tape.backward();
  EXPECT_EQ(read(x.slot->take()), 66);
}

TEST_F(TapeTest, NeverAddsInPlaceToAGradientThatIsShared) {
  const Tensor shared = number(1);
  GradientSlot slot;
  slot.give(device, shared);
  slot.give(device, number(2));
  EXPECT_EQ(read(slot.take()), 3);
  EXPECT_EQ(read(shared), 1);
}

TEST_F(TapeTest, RecomputationKeepsOnlyInputsAndStopsBeforeTheLastResult) {
  const Value x{number(2)};
  const int64_t one_number = device.memory().allocated;
  Values out = tape.recompute(
      device, {x}, [this](const Values& in) { return Values{square(square(square(in[0])))}; });
  EXPECT_EQ(read(out[0].tensor), 256);
  EXPECT_EQ(device.memory().allocated, 2 * one_number);

  out[0].slot->give(device, number(1));
  out.clear();
  tape.backward();
  EXPECT_EQ(read(x.slot->take()), 8 * 128);
  EXPECT_EQ(results, 3 + 2);
  EXPECT_EQ(device.memory().allocated, one_number);
}

TEST_F(TapeTest, RecomputationLeavesAsMuchRoomForCollectivesAsTheFirstRun) {
  std::vector<bool> overlaps;
  const auto observe = [&] { overlaps.push_back(device.overlaps_collectives()); };
  tape.recompute(device, {}, [&](const Values& /*in*/) {
    observe();
    tape.record(observe);
    return Values();
  });
  device.set_overlaps_collectives(true);
  tape.backward();
  EXPECT_EQ(overlaps, (std::vector{false, false, true}));
}

}  // namespace
}  // namespace megalith
