#include "checkpoint/shared_load.h"

#include <algorithm>

#include "base/integers.h"
#include "comm/failure.h"

namespace megalith {
namespace {

/// Up to this many ranks each read everything, and need no buffer on the device.
constexpr int kMaxSeparateReaders = 8;

constexpr int64_t kMaxGatheredElements = 16 * kMiB;

/// Visits the runs of elements that make up `range` of all the tensors laid end to end, each with
/// its place in that range.
template <class Visit>
void for_runs(std::span<const PlacedTensor> tensors, Extent range, const Visit& visit) {
  int64_t start = 0;
  for (const PlacedTensor& tensor : tensors) {
    const Extent run = overlap(range, {start, tensor.local.size()});
    if (run.count > 0) visit(tensor, Extent{run.first - start, run.count}, run.first - range.first);
    start += tensor.local.size();
  }
}

/// A run is up to three boxes: the end of a row, whole rows, and the start of a row.
void read_run_of(const TensorSource& source, const PlacedTensor& tensor, Extent run, float* out) {
  const Box& box = tensor.placement.pieces.front().global;
  const int64_t width = box.shape.columns;
  for (int64_t at = run.first; at < run.end();) {
    const int64_t column = at % width;
    const int64_t left = run.end() - at;
    const Shape shape = column == 0 && left >= width ? Shape{left / width, width}
                                                     : Shape{1, std::min(left, width - column)};
    source.read(tensor.name, {box.row + at / width, box.column + column, shape},
                out + (at - run.first));
    at += shape.size();
  }
}

}  // namespace

void load_copies(Device& device, Group& copies, TensorMemory& memory, const TensorSource& source,
                 std::span<const PlacedTensor> tensors) {
  if (copies.size() <= kMaxSeparateReaders) return load_tensors(memory, source, tensors);
  int64_t total = 0;
  for (const PlacedTensor& tensor : tensors) {
    source.require(tensor.name, tensor.placement.global);
    total += tensor.local.size();
  }
  if (total == 0) return;
  const int64_t share = divide_up(std::min(total, kMaxGatheredElements), copies.size());
  const Tensor all = device.empty(DType::kF32, {copies.size(), share});
  const Tensor own = all.row_range(copies.rank(), 1);
  std::vector<float> values(all.size());
  std::vector<std::byte> bytes;
  Failure failure;
  const auto unless_failed = [&](Extent range, const auto& visit) {
    if (!failure) failure = attempt([&] { for_runs(tensors, range, visit); });
  };
  for (int64_t first = 0; first < total; first += all.size()) {
    unless_failed({first + copies.rank() * share, share},
                  [&](const PlacedTensor& tensor, Extent run, int64_t place) {
                    read_run_of(source, tensor, run, &values[place]);
                  });
    device.upload(values.data(), own);
    device.download(copies.all_gather(own, all).wait(), values.data());
    unless_failed({first, all.size()}, [&](const PlacedTensor& tensor, Extent run, int64_t place) {
      const Tensor to = tensor.local.view({1, run.count}, run.first);
      bytes.resize(to.bytes());
      narrow(&values[place], bytes.data(), to.type(), run.count);
      memory.upload(bytes.data(), to);
    });
  }
  if (failure) rethrow(failure);
}

}  // namespace megalith
