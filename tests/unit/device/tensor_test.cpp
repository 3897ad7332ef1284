#include "device/tensor.h"

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "base/error.h"
#include "device/open.h"

namespace megalith {
namespace {

using Values = std::vector<int64_t>;

class TensorTest : public testing::Test {
 protected:
  /// [4, 10], so that each element spells its row and its column.
  Tensor numbered() {
    Values values(40);
    std::iota(values.begin(), values.end(), 0);
    return device->indices(values, 10);
  }

  Values read(const Tensor& tensor) {
    Values values(tensor.size());
    for (int64_t row = 0; row < tensor.rows(); ++row) {
      device->download(tensor.row_range(row, 1), &values[row * tensor.columns()]);
    }
    return values;
  }

  std::unique_ptr<Device> device = open_device({}).device;
};

TEST_F(TensorTest, NoTensorHasNoAddress) {
  const Tensor none;
  EXPECT_FALSE(none);
  EXPECT_EQ(none.data(), nullptr);
  EXPECT_EQ(none.bytes(), 0);
}

TEST_F(TensorTest, AddressesFollowTheTypeAndTheStride) {
  const Tensor whole = device->empty(DType::kBF16, {4, 10});
  const Tensor part = whole.slice({1, 2, {3, 5}});
  EXPECT_EQ(part.bytes(), 30);
  EXPECT_EQ(part.stride(), 10);
  EXPECT_EQ(part.data<char>(2, 1) - whole.data<char>(), 66);
}

TEST_F(TensorTest, SlicesAndViewsSeeTheirElements) {
  const Tensor whole = numbered();
  EXPECT_EQ(read(whole.slice({1, 2, {2, 3}})), (Values{12, 13, 14, 22, 23, 24}));
  EXPECT_EQ(read(whole.column_range(7, 3).row_range(2, 2).column_range(1, 2)),
            (Values{28, 29, 38, 39}));
  EXPECT_EQ(read(whole.row_range(1, 2).view({3, 2}, 7).column_range(1, 1)), (Values{18, 20, 22}));
}

TEST_F(TensorTest, AWriteToASliceReachesTheWhole) {
  const Tensor whole = numbered();
  device->upload(Values{-1, -2}.data(), whole.slice({2, 4, {1, 2}}));
  EXPECT_EQ(read(whole.slice({2, 3, {1, 4}})), (Values{23, -1, -2, 26}));
}

TEST_F(TensorTest, OnlyWholeRowsOrOneRowAreContiguous) {
  const Tensor whole = numbered();
  EXPECT_TRUE(whole.row_range(1, 2).is_contiguous());
  EXPECT_TRUE(whole.slice({1, 2, {1, 3}}).is_contiguous());
  const Tensor columns = whole.column_range(0, 9);
  EXPECT_FALSE(columns.is_contiguous());
  Values values(40);
  EXPECT_THROW(columns.view({1, 2}), Error);
  EXPECT_THROW(device->upload(values.data(), columns), Error);
  EXPECT_THROW(device->download(columns, values.data()), Error);
}

TEST_F(TensorTest, NothingReachesOutside) {
  const Tensor part = numbered().row_range(1, 2);
  EXPECT_THROW(part.row_range(-1, 1), Error);
  EXPECT_THROW(part.row_range(1, 2), Error);
  EXPECT_THROW(part.row_range(1, -1), Error);
  EXPECT_THROW(part.column_range(-1, 1), Error);
  EXPECT_THROW(part.column_range(8, 3), Error);
  EXPECT_THROW(part.view({4, 5}, 1), Error);
  EXPECT_THROW(part.view({1, 1}, -1), Error);
}

TEST_F(TensorTest, TheLastViewReturnsTheStorage) {
  Tensor whole = numbered();
  EXPECT_TRUE(whole.is_sole_owner());
  Tensor part = whole.row_range(3, 1);
  EXPECT_FALSE(whole.is_sole_owner());
  whole = {};
  EXPECT_TRUE(part.is_sole_owner());
  const int64_t held = device->memory().allocated;
  part = {};
  EXPECT_EQ(held - device->memory().allocated, 2 * Arena::kAlignment);
}

TEST_F(TensorTest, TheWorkspaceGrowsWithoutHoldingTwoAtOnce) {
  const int64_t before = device->memory().allocated;
  const void* first = device->workspace(1024);
  EXPECT_EQ(device->workspace(1), first);
  device->workspace(4096);
  EXPECT_EQ(device->memory().peak - before, 4096);
}

}  // namespace
}  // namespace megalith
