#include "ops/attention/chunked_batch.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"

namespace megalith {
namespace {

/// Pads with a last segment that has no targets, as upload() would.
HostBatch padded(HostBatch host, int64_t multiple) {
  const int64_t real = std::ssize(host.tokens);
  const int64_t size = round_up(real, multiple);
  if (size > real) host.add_segment(std::vector<int64_t>(size - real), 0);
  std::fill(host.positions.begin() + real, host.positions.end(), 0);
  host.labels.resize(size, kNoLabel);
  return host;
}

void append_tokens(const HostBatch& from, const Extent& run, HostBatch& to) {
  const auto append = [&](std::vector<int64_t> HostBatch::* field, int64_t width) {
    const auto first = (from.*field).begin() + run.first * width;
    (to.*field).insert((to.*field).end(), first, first + run.count * width);
  };
  append(&HostBatch::tokens, 1);
  append(&HostBatch::positions, 1);
  append(&HostBatch::labels, 1);
  append(&HostBatch::origins, 2);
}

/// Segments that cross the ends of the chunk are cut off there.
HostBatch chunk_of(const HostBatch& whole, const Extent& tokens) {
  HostBatch chunk;
  append_tokens(whole, tokens, chunk);
  for (auto end = std::ranges::upper_bound(whole.offsets, tokens.first); *end < tokens.end(); ++end)
    chunk.offsets.push_back(*end - tokens.first);
  chunk.offsets.push_back(tokens.count);
  return chunk;
}

ChunkPlace place_of(const HostBatch& whole, const Extent& tokens, int64_t index) {
  const auto end = std::ranges::upper_bound(whole.offsets, tokens.first);
  return {.index = index,
          .reach = tokens.first - *std::prev(end),
          .continuing = std::min(*end, tokens.end()) - tokens.first,
          .in_sample = whole.origins[2 * tokens.first + 1]};
}

/// Reorders the tokens, so that an equal split among the ranks gives each its run of every chunk.
HostBatch in_rank_order(const HostBatch& whole, const std::vector<Extent>& chunks, int64_t ranks) {
  HostBatch order;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    for (const Extent& chunk : chunks) {
      const Extent run = Share{rank, ranks}.of(chunk.count);
      append_tokens(whole, {chunk.first + run.first, run.count}, order);
    }
  }
  order.samples = whole.samples;
  return order;
}

}  // namespace

ChunkedBatch upload_in_chunks(Device& device, Mesh& mesh, bool sequence_parallel,
                              const HostBatch& host, int64_t chunk_tokens) {
  const int64_t ranks =
      int64_t{mesh.sequence.size()} * (sequence_parallel ? mesh.tensor.size() : 1);
  const HostBatch whole = padded(host, ranks);
  const int64_t size = std::ssize(whole.tokens);
  const int64_t length = round_up(std::min(chunk_tokens, size), ranks);
  std::vector<Extent> chunks;
  for (int64_t first = 0; first < size; first += length)
    chunks.push_back({first, std::min(length, size - first)});

  const auto upload_and_forget = [&](const HostBatch& tokens) {
    Batch uploaded = upload(device, mesh, sequence_parallel, tokens);
    uploaded.host = nullptr;
    return uploaded;
  };
  ChunkedBatch batch{upload_and_forget(in_rank_order(whole, chunks, ranks))};
  for (const Extent& tokens : chunks) {
    const ChunkPlace place = place_of(whole, tokens, std::ssize(batch.chunks));
    Batch chunk = upload_and_forget(chunk_of(whole, tokens));
    chunk.real_tokens = overlap(tokens, {0, std::ssize(host.tokens)}).count;
    batch.chunks.emplace_back(std::move(chunk), place);
  }
  return batch;
}

}  // namespace megalith
