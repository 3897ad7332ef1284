#include "ops/batch.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"
#include "ops/attention/ring.h"

namespace megalith {
namespace {

/// One context-parallel rank's part, and how other ranks share it.
struct TokenShard {
  std::shared_ptr<const ContextSplit> split;
  Share ulysses;
  Share tensor;
  bool pads = false;

  int64_t parts() const { return ulysses.parts * tensor.parts; }
  int64_t rows() const {
    return pads ? round_up(split->most_tokens() + 1, parts()) : split->most_tokens();
  }

  /// Uploads this Ulysses rank's part of a value for each token, which may reach into the padding.
  Tensor upload_run(Device& device, const std::vector<int64_t>& of_all, int64_t padding = 0) const {
    if (of_all.empty()) return {};
    const Extent run = ulysses.of(rows());
    std::vector<int64_t> values = split->own(of_all);
    values.resize(run.end(), padding);
    return device.indices(std::span(values).subspan(run.first));
  }
};

Batch upload_tokens(Device& device, Group& context_ranks, const TokenShard& shard,
                    const PackedTokens& host, int64_t samples, const Batch* source) {
  const ContextSplit& split = *shard.split;
  const int64_t real = split.own_tokens();
  const int64_t size = shard.rows();
  std::vector<int64_t> offsets = split.own_offsets();
  std::vector<int64_t> origins = split.own(host.origins, 2);
  if (shard.pads) offsets.push_back(size);
  for (int64_t place = 0; place < size - real; ++place) origins.insert(origins.end(), {0, place});

  const Extent run = shard.ulysses.of(size);
  const Extent stream = shard.tensor.of(run.count);
  Batch batch{.tokens = shard.upload_run(device, host.tokens),
              .positions = shard.upload_run(device, host.positions),
              .segments = Segments::upload(device, std::move(offsets)),
              .origins = device.indices(origins, 2),
              .stream = {run.first + stream.first, stream.count},
              .real_tokens = real,
              .samples = samples,
              .split = shard.split};
  if (context_ranks.size() == 1) {
    batch.attention = std::make_shared<AttentionStrategy>();
    batch.whole_segments = batch.segments;
  } else {
    batch.attention = std::make_shared<RingAttention>(context_ranks, shard.split,
                                                      source != nullptr ? source->split : nullptr);
    batch.whole_segments = Segments::upload(device, host.offsets);
  }
  return batch;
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

Batch upload(Device& device, Mesh& mesh, bool sequence_parallel, const HostBatch& host) {
  const auto shard_of = [&](const PackedTokens& tokens) {
    return TokenShard{std::make_shared<ContextSplit>(tokens, mesh.context.share()),
                      mesh.sequence.share(), sequence_parallel ? mesh.tensor.share() : Share()};
  };
  TokenShard shard = shard_of(host);
  TokenShard of_source = shard_of(host.source);
  // A decoder's segments are paired with its encoder's, so both get padding or neither.
  shard.pads = of_source.pads =
      !shard.split->divides_into(shard.parts()) || !of_source.split->divides_into(shard.parts());
  std::shared_ptr<const Batch> source;
  if (!host.source.tokens.empty()) {
    source = std::make_shared<Batch>(
        upload_tokens(device, mesh.context, of_source, host.source, host.samples, nullptr));
  }
  Batch batch = upload_tokens(device, mesh.context, shard, host, host.samples, source.get());
  batch.labels = shard.upload_run(device, host.labels, kNoLabel);
  batch.token_types = shard.upload_run(device, host.token_types);
  batch.source = std::move(source);
  batch.host = &host;
  return batch;
}

}  // namespace megalith
