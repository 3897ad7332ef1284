#include "device/cuda/staging_ring.h"

#include <algorithm>
#include <cstring>

#include "base/integers.h"

namespace megalith {
namespace {

constexpr int kSections = 4;
constexpr int64_t kSectionBytes = 8 * kMiB;
constexpr int64_t kCopyAlignment = 256;

}  // namespace

StagingRing::StagingRing(cudaStream_t stream) : stream_(stream) {
  for (int i = 0; i < kSections; ++i) {
    void* memory = nullptr;
    check_cuda(cudaMallocHost(&memory, kSectionBytes), "pin host memory");
    sections_.push_back({{memory, cudaFreeHost}, create_event()});
  }
}

void StagingRing::upload(const std::byte* from, std::byte* to, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    if (used_ == kSectionBytes) enter_next_section();
    const int64_t piece = std::min(bytes - done, kSectionBytes - used_);
    std::byte* staged = static_cast<std::byte*>(sections_[current_].memory.get()) + used_;
    std::memcpy(staged, from + done, piece);
    check_cuda(cudaMemcpyAsync(to + done, staged, piece, cudaMemcpyHostToDevice, stream_),
               "copy to the GPU");
    used_ += round_up(piece, kCopyAlignment);
    done += piece;
  }
}

void StagingRing::enter_next_section() {
  check_cuda(cudaEventRecord(sections_[current_].emptied.get(), stream_), "record an event");
  current_ = (current_ + 1) % sections_.size();
  used_ = 0;
  // An event that was never recorded counts as complete.
  check_cuda(cudaEventSynchronize(sections_[current_].emptied.get()), "finish earlier work");
}

}  // namespace megalith
