#include "comm/wire.h"

#include <gtest/gtest.h>

namespace megalith {
namespace {

TEST(Wire, CarriesOneThingAtATimeAndFillsItsGaps) {
  Wire wire;
  EXPECT_EQ(wire.carry(2, 1), 3);
  EXPECT_EQ(wire.carry(2.5, 1), 4);
  EXPECT_EQ(wire.carry(6, 1), 7);
  EXPECT_EQ(wire.carry(0, 1), 1);
  EXPECT_EQ(wire.carry(0, 4), 8) << "in what is left of 1 to 2, 4 to 6 and 7 to 8";
  EXPECT_EQ(wire.carry(3, 1), 9);
}

TEST(WireQueue, KeepsItsOrderWhicheverTransferIsAwaited) {
  Wire wire;
  WireQueue queue(wire);
  const size_t late = queue.post([] { return 5.0; }, 2);
  const size_t early = queue.post([] { return 0.0; }, 1);
  EXPECT_EQ(queue.end_of(early), 8);
  EXPECT_EQ(queue.end_of(late), 7);
  WireQueue other(wire);
  EXPECT_EQ(other.end_of(other.post([] { return 4.0; }, 2)), 9);
}

TEST(WireSpeed, AddsTheLatencyOfEachRound) { EXPECT_EQ((WireSpeed{4, 10}.seconds(8, 5)), 32); }

}  // namespace
}  // namespace megalith
