#include "ops/batch.h"

#include <utility>

#include "base/integers.h"

namespace megalith {
namespace {

/// The values of a run of tokens, which may reach into the filling.
Tensor upload_run(Device& device, std::vector<int64_t> values, const Extent& run,
                  int64_t filling = 0) {
  if (values.empty()) return {};
  values.resize(run.end(), filling);
  return device.indices(std::span(values).subspan(run.first));
}

struct Cut {
  Share outer;
  Share inner;

  int64_t parts() const { return outer.parts * inner.parts; }
};

Batch upload_tokens(Device& device, const Cut& cut, const PackedTokens& host, int64_t samples,
                    bool fills) {
  const int64_t real = std::ssize(host.tokens);
  const int64_t size = fills ? round_up(real + 1, cut.parts()) : real;
  std::vector<int64_t> offsets = host.offsets;
  std::vector<int64_t> origins = host.origins;
  if (fills) offsets.push_back(size);
  for (int64_t place = 0; place < size - real; ++place) origins.insert(origins.end(), {0, place});

  const Extent run = cut.outer.of(size);
  const Extent stream = cut.inner.of(run.count);
  return {.tokens = upload_run(device, host.tokens, run),
          .positions = upload_run(device, host.positions, run),
          .segments = Segments::upload(device, std::move(offsets)),
          .origins = device.indices(origins, 2),
          .stream = {run.first + stream.first, stream.count},
          .samples = samples,
          .real_tokens = real};
}

}  // namespace

Batch upload(Device& device, const Mesh& mesh, bool shards_tokens, const HostBatch& host) {
  const Cut cut{mesh.sequence.share(), shards_tokens ? mesh.tensor.share() : Share()};
  // A decoder's segments are paired with its encoder's, so both get filling or neither.
  const bool fills = std::ssize(host.tokens) % cut.parts() != 0 ||
                     std::ssize(host.source.tokens) % cut.parts() != 0;
  Batch batch = upload_tokens(device, cut, host, host.samples, fills);
  const Extent run = cut.outer.of(batch.origins.rows());
  batch.labels = upload_run(device, host.labels, run, kNoLabel);
  batch.token_types = upload_run(device, host.token_types, run);
  batch.host = &host;
  if (!host.source.tokens.empty()) {
    batch.source =
        std::make_shared<Batch>(upload_tokens(device, cut, host.source, host.samples, fills));
  }
  return batch;
}

}  // namespace megalith
