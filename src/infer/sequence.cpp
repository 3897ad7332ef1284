#include "infer/sequence.h"

#include <numeric>
#include <utility>

#include "base/error.h"

namespace megalith {

PackedTokens pack(std::span<const int32_t> ids) {
  PackedTokens packed;
  if (!ids.empty()) packed.add_segment(std::vector<int64_t>(ids.begin(), ids.end()), 0);
  return packed;
}

Sequence::Sequence(Device& device, Engine& model, int64_t capacity, std::span<const int32_t> source)
    : device_(device),
      model_(model),
      cache_(std::make_shared<KvCache>(capacity)),
      source_(pack(source)) {}

std::vector<float> Sequence::extend(std::span<const int32_t> tokens) {
  expect(!tokens.empty(), "a sequence grows");
  HostBatch host{pack(tokens)};
  host.source = std::exchange(source_, {});
  host.samples = 1;
  std::iota(host.positions.begin(), host.positions.end(), cache_->length());
  const Tensor on_device = model_.logits(host, cache_);
  cache_->advance(std::ssize(tokens));
  std::vector<float> logits(on_device.size());
  device_.download(on_device, logits.data());
  return logits;
}

}  // namespace megalith
