#include "device/gpu/staging_ring.h"

#include <algorithm>
#include <cstring>

#include "base/integers.h"

namespace megalith {
namespace {

constexpr int kSections = 4;
constexpr int64_t kSectionBytes = 8 * kMiB;
constexpr int64_t kCopyAlignment = 256;

}  // namespace

StagingRing::StagingRing(GpuQueue& queue) : queue_(queue) {
  const Arena::Reserve pin = queue.pinned_memory();
  for (int i = 0; i < kSections; ++i)
    sections_.push_back({pin(kSectionBytes), queue.create_event(GpuEvent::kForOrder)});
}

void StagingRing::upload(const std::byte* from, std::byte* to, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    if (used_ == kSectionBytes) enter_next_section();
    const int64_t piece = std::min(bytes - done, kSectionBytes - used_);
    std::byte* staged = sections_[current_].memory.get() + used_;
    std::memcpy(staged, from + done, piece);
    queue_.copy(staged, to + done, piece, GpuQueue::kToDevice);
    used_ += round_up(piece, kCopyAlignment);
    done += piece;
  }
}

void StagingRing::enter_next_section() {
  queue_.record(*sections_[current_].emptied);
  current_ = (current_ + 1) % sections_.size();
  used_ = 0;
  sections_[current_].emptied->synchronize();
}

}  // namespace megalith
