#include "ops/parallel/context_split.h"

#include <algorithm>

namespace megalith {
namespace {

std::vector<Extent> tokens_of_samples(const std::vector<int64_t>& origins) {
  std::vector<Extent> samples;
  for (int64_t token = 0; 2 * token < std::ssize(origins); ++token) {
    if (token == 0 || origins[2 * token + 1] == 0) samples.push_back({token, 0});
    ++samples.back().count;
  }
  return samples;
}

}  // namespace

ContextSplit::ContextSplit(const PackedTokens& host, Share share)
    : rank_(share.index), all_tokens_(std::ssize(host.tokens)), parts_(share.parts) {
  const int64_t chunks = share.parts > 1 ? 2 * share.parts : 1;
  for (const Extent& sample : tokens_of_samples(host.origins)) {
    const int64_t first_row = own_tokens();
    for (int64_t chunk = 0; chunk < std::min(chunks, sample.count); ++chunk) {
      const auto [first, count] = Share{chunk, chunks}.of(sample.count);
      parts_[std::min(chunk, chunks - 1 - chunk)].add(host, {sample.first + first, count});
    }
    samples_.push_back({Extent::between(first_row, own_tokens()), sample.count});
  }
}

void ContextSplit::Part::add(const PackedTokens& host, const Extent& chunk) {
  const std::vector<int64_t>& offsets = host.offsets;
  for (auto end = std::ranges::upper_bound(offsets, chunk.first);
       end != offsets.end() && end[-1] < chunk.end(); ++end) {
    const auto [first, count] = overlap(chunk, Extent::between(end[-1], *end));
    pieces.push_back({.segment = end - offsets.begin() - 1,
                      .rows = {rows + first - chunk.first, count},
                      .position = host.origins[2 * first + 1]});
  }
  chunks.push_back(chunk);
  rows += chunk.count;
}

int64_t ContextSplit::most_tokens() const {
  return std::ranges::max_element(parts_, {}, &Part::rows)->rows;
}

bool ContextSplit::divides_into(int64_t parts) const {
  return most_tokens() * std::ssize(parts_) == all_tokens_ && most_tokens() % parts == 0;
}

std::vector<int64_t> ContextSplit::own(const std::vector<int64_t>& values, int64_t width) const {
  std::vector<int64_t> part;
  if (values.empty()) return part;
  for (const Extent& chunk : chunks(rank_)) {
    part.insert(part.end(), values.begin() + chunk.first * width,
                values.begin() + chunk.end() * width);
  }
  return part;
}

std::vector<int64_t> ContextSplit::own_offsets() const {
  std::vector<int64_t> offsets = {0};
  for (const ContextPiece& piece : pieces(rank_)) offsets.push_back(piece.rows.end());
  return offsets;
}

}  // namespace megalith
