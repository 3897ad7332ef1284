#include "infer/sequence.h"

#include <numeric>

#include "base/error.h"

namespace megalith {

Sequence::Sequence(Device& device, Engine& model, int64_t capacity)
    : device_(device), model_(model), cache_{.capacity = capacity} {}

std::vector<float> Sequence::extend(std::span<const int32_t> tokens) {
  const int64_t count = std::ssize(tokens);
  expect(count > 0 && cache_.length + count <= cache_.capacity, "the tokens fit their cache");
  HostBatch host;
  host.add_segment(std::vector<int64_t>(tokens.begin(), tokens.end()), 0);
  std::iota(host.positions.begin(), host.positions.end(), cache_.length);
  const Tensor on_device = model_.logits(host, &cache_);
  cache_.length += count;
  std::vector<float> logits(on_device.size());
  device_.download(on_device, logits.data());
  return logits;
}

}  // namespace megalith
