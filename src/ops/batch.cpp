#include "ops/batch.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"
#include "ops/attention/attention.h"

namespace megalith {
namespace {

/// The values of a run of tokens, which may reach into the padding.
Tensor upload_run(Device& device, std::vector<int64_t> values, const Extent& run,
                  int64_t padding = 0) {
  if (values.empty()) return {};
  values.resize(run.end(), padding);
  return device.indices(std::span(values).subspan(run.first));
}

std::vector<Extent> tokens_of_samples(const std::vector<int64_t>& origins) {
  std::vector<Extent> samples;
  for (int64_t token = 0; 2 * token < std::ssize(origins); ++token) {
    if (token == 0 || origins[2 * token + 1] == 0) samples.push_back({token, 0});
    ++samples.back().count;
  }
  return samples;
}

struct TokenShard {
  Share ulysses;
  Share tensor;

  int64_t parts() const { return ulysses.parts * tensor.parts; }
};

Batch upload_tokens(Device& device, const TokenShard& shard, const PackedTokens& host,
                    int64_t samples, bool pads) {
  const int64_t real = std::ssize(host.tokens);
  const int64_t size = pads ? round_up(real + 1, shard.parts()) : real;
  std::vector<int64_t> offsets = host.offsets;
  std::vector<int64_t> origins = host.origins;
  if (pads) offsets.push_back(size);
  for (int64_t place = 0; place < size - real; ++place) origins.insert(origins.end(), {0, place});

  const Extent run = shard.ulysses.of(size);
  const Extent stream = shard.tensor.of(run.count);
  return {.tokens = upload_run(device, host.tokens, run),
          .positions = upload_run(device, host.positions, run),
          .segments = Segments::upload(device, std::move(offsets)),
          .origins = device.indices(origins, 2),
          .attention = std::make_shared<AttentionStrategy>(),
          .stream = {run.first + stream.first, stream.count},
          .samples = samples,
          .real_tokens = real,
          .sample_tokens = tokens_of_samples(host.origins)};
}

}  // namespace

void shift_left(HostBatch& host) {
  const auto shift = [&](std::vector<int64_t>& values, int64_t filler) {
    std::shift_left(values.begin(), values.end(), 1);
    for (const int64_t end : std::span(host.offsets).subspan(1)) values[end - 1] = filler;
  };
  shift(host.tokens, 0);
  shift(host.positions, 0);
  shift(host.labels, kNoLabel);
}

Batch upload(Device& device, const Mesh& mesh, bool sequence_parallel, const HostBatch& host) {
  const TokenShard shard{mesh.sequence.share(), sequence_parallel ? mesh.tensor.share() : Share()};
  // A decoder's segments are paired with its encoder's, so both get padding or neither.
  const bool pads = std::ssize(host.tokens) % shard.parts() != 0 ||
                    std::ssize(host.source.tokens) % shard.parts() != 0;
  Batch batch = upload_tokens(device, shard, host, host.samples, pads);
  const Extent run = shard.ulysses.of(batch.origins.rows());
  batch.labels = upload_run(device, host.labels, run, kNoLabel);
  batch.token_types = upload_run(device, host.token_types, run);
  batch.host = &host;
  if (!host.source.tokens.empty()) {
    batch.source =
        std::make_shared<Batch>(upload_tokens(device, shard, host.source, host.samples, pads));
  }
  return batch;
}

}  // namespace megalith
