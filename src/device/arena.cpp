#include "device/arena.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace megalith {
namespace {

/// An address range counts as one chunk of this size; the range itself detects out-of-memory.
constexpr int64_t kRangeBytes = int64_t{1} << 60;

}  // namespace

Arena::Arena(Reserve reserve, int64_t chunk_bytes)
    : reserve_(std::move(reserve)), chunk_bytes_(chunk_bytes) {}

Arena::Arena(std::unique_ptr<AddressRange> range)
    : reserve_([](int64_t /*bytes*/) -> std::shared_ptr<std::byte> {
        refuse("one rank would need more than an exbibyte; check the sizes of the model and batch");
      }),
      chunk_bytes_(kRangeBytes),
      range_(std::move(range)),
      chunks_{{range_, range_->start()}},
      gaps_{{0, 0, kRangeBytes}} {}

void Arena::reserve(int64_t bytes) {
  if (chunk_bytes_ == 0 || bytes <= use_.reserved) return;
  const int64_t more = round_up(bytes - use_.reserved, AddressRange::kStepBytes);
  if (!range_) return add_chunk(more);
  range_->extend(more);
  use_.reserved += more;
}

void Arena::add_chunk(int64_t bytes) {
  chunks_.push_back(reserve_(bytes));
  use_.reserved += bytes;
  gaps_.push_back({chunks_.size() - 1, 0, bytes});
}

std::shared_ptr<std::byte> Arena::allocate(int64_t bytes) {
  if (chunk_bytes_ == 0) return allocate_uncached(std::max<int64_t>(bytes, 1));
  bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  auto gap = std::ranges::find_if(gaps_, [&](const Span& span) { return span.bytes >= bytes; });
  if (gap == gaps_.end()) {
    add_chunk(std::max(bytes, chunk_bytes_));
    gap = gaps_.end() - 1;
  }
  const Span block{gap->chunk, gap->offset, bytes};
  reserve(block.offset + bytes);
  gap->offset += bytes;
  gap->bytes -= bytes;
  if (gap->bytes == 0) gaps_.erase(gap);
  use_.allocated += bytes;
  use_.peak = std::max(use_.peak, use_.allocated);
  return {chunks_[block.chunk].get() + block.offset, [this, block](std::byte*) { release(block); }};
}

std::shared_ptr<std::byte> Arena::allocate_uncached(int64_t bytes) {
  const std::shared_ptr<std::byte> block = reserve_(bytes);
  use_.reserved = use_.allocated += bytes;
  use_.peak = std::max(use_.peak, use_.allocated);
  return {block.get(),
          [this, block, bytes](std::byte*) { use_.reserved = use_.allocated -= bytes; }};
}

void Arena::release(const Span& block) {
  use_.allocated -= block.bytes;
  const auto comes_before = [](const Span& a, const Span& b) {
    return std::tie(a.chunk, a.offset) < std::tie(b.chunk, b.offset);
  };
  const auto join_with_next = [this](std::vector<Span>::iterator gap) {
    const auto next = gap + 1;
    if (next == gaps_.end() || next->chunk != gap->chunk) return;
    if (next->offset != gap->offset + gap->bytes) return;
    gap->bytes += next->bytes;
    gaps_.erase(next);
  };
  const auto gap = gaps_.insert(std::ranges::lower_bound(gaps_, block, comes_before), block);
  join_with_next(gap);
  if (gap != gaps_.begin()) join_with_next(gap - 1);
}

}  // namespace megalith
