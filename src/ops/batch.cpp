#include "ops/batch.h"

#include <algorithm>

#include "base/integers.h"

namespace megalith {
namespace {

HostBatch filled_to(HostBatch batch, int64_t size) {
  for (int64_t place = 0; std::ssize(batch.tokens) < size; ++place) {
    batch.tokens.push_back(0);
    batch.labels.push_back(kNoLabel);
    batch.positions.push_back(0);
    batch.origins.insert(batch.origins.end(), {0, place});
  }
  batch.offsets.push_back(size);
  return batch;
}

int64_t longest_segment(const std::vector<int64_t>& offsets) {
  int64_t longest = 0;
  for (size_t i = 1; i < offsets.size(); ++i)
    longest = std::max(longest, offsets[i] - offsets[i - 1]);
  return longest;
}

}  // namespace

Batch upload(Device& device, const Mesh& mesh, bool shards_tokens, const HostBatch& host) {
  const Share outer = mesh.sequence.share();
  const Share inner = shards_tokens ? mesh.tensor.share() : Share();
  const int64_t size = round_up(std::ssize(host.tokens), outer.parts * inner.parts);
  if (size != std::ssize(host.tokens))
    return upload(device, mesh, shards_tokens, filled_to(host, size));

  const Extent run = outer.of(size);
  const Extent stream = inner.of(run.count);
  const auto upload_run = [&](const std::vector<int64_t>& values) {
    return values.empty() ? Tensor()
                          : device.indices(std::span(values).subspan(run.first, run.count));
  };
  return {.tokens = upload_run(host.tokens),
          .labels = upload_run(host.labels),
          .positions = upload_run(host.positions),
          .segments = {device.indices(host.offsets), longest_segment(host.offsets)},
          .origins = host.origins.empty() ? Tensor() : device.indices(host.origins, 2),
          .stream = {run.first + stream.first, stream.count}};
}

}  // namespace megalith
