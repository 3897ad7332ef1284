#include "kernels/embed.h"

#include <bit>

#include "kernels/cuda/reduce.h"

namespace megalith {
namespace {

using namespace gpu;

constexpr int64_t kMostBuckets = 512;

template <class T>
void embed(CudaDevice& device, const Embed& kernel) {
  const auto* ids = kernel.ids.data<int64_t>();
  const auto* positions = kernel.positions.data<int64_t>();
  const auto table = matrix<T>(kernel.table);
  const auto position_table = matrix<T>(kernel.position_table);
  const auto out = matrix<T>(kernel.out);
  const int64_t first_id = kernel.first_id;
  for_each_group(device, kernel.out.shape(), [=] __device__(int64_t token, int64_t column) {
    const int64_t row = ids[token] - first_id;
    Group values = row >= 0 && row < table.rows ? table.load(row, column) : Group{};
    if (position_table) values = values + position_table.load(positions[token], column);
    out.store(token, column, values);
  });
}

/// The table's rows are dealt into buckets, and a warp owns one strip of one bucket. It reads all
/// the ids and adds the tokens of its bucket in their order, which needs no sort and no atomics.
template <class T>
void embed_backward(CudaDevice& device, const EmbedBackward& kernel) {
  const auto* ids = kernel.ids.data<int64_t>();
  const auto gradient = matrix<T>(kernel.out_gradient);
  const auto table = matrix<float>(kernel.table_gradient);
  const auto buckets = static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::min({kMostBuckets, table.rows, gradient.rows})));
  const int64_t first_id = kernel.first_id;
  const int64_t strips = divide_up(table.columns, kStripColumns);
  for_each_warp(device, buckets * strips, [=] __device__(int64_t task) {
    const int64_t bucket = task / strips;
    const int64_t column = task % strips * kStripColumns + int64_t{kGroup} * lane();
    for (int64_t first = 0; first < gradient.rows; first += kWarp) {
      const int64_t mine = first + lane();
      const int64_t row = mine < gradient.rows ? ids[mine] - first_id : -1;
      const bool is_ours = row >= 0 && row < table.rows && (row & (buckets - 1)) == bucket;
      for (unsigned left = __ballot_sync(kAllLanes, is_ours); left != 0; left &= left - 1) {
        const int64_t token = first + __ffs(static_cast<int>(left)) - 1;
        if (column >= table.columns) continue;
        table.write(ids[token] - first_id, column, gradient.load(token, column), /*adds=*/true);
      }
    }
  });
}

}  // namespace

void Embed::run(CudaDevice& device) const {
  with_type(out.type(), [&]<class T>(T) { embed<T>(device, *this); });
}

void EmbedBackward::run(CudaDevice& device) const {
  if (table_gradient.rows() == 0) return;
  with_type(out_gradient.type(), [&]<class T>(T) { embed_backward<T>(device, *this); });
}

}  // namespace megalith
