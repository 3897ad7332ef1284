#include "device/host_link.h"

#include "base/integers.h"
#include "device/gpu/gpu_device.h"

namespace megalith {
namespace {

constexpr int64_t kPinnedChunkBytes = 512 * kMiB;

/// An event after the queue's work so far.
std::unique_ptr<GpuEvent> mark(GpuQueue& queue) {
  std::unique_ptr<GpuEvent> event = queue.create_event(GpuEvent::kForOrder);
  queue.record(*event);
  return event;
}

class CopyEvent final : public AsyncCopy::Event {
 public:
  CopyEvent(GpuQueue& copies, GpuQueue& work) : event_(mark(copies)), work_(work) {}

  void make_device_wait() noexcept override { work_.wait_for(*event_); }
  void synchronize() override { event_->synchronize(); }

 private:
  std::unique_ptr<GpuEvent> event_;
  GpuQueue& work_;
};

class GpuLink final : public HostLink {
 public:
  explicit GpuLink(GpuQueue& work)
      : HostLink(work.pinned_memory(), kPinnedChunkBytes), work_(work) {}

  // Every AsyncCopy has been waited for, so this completes those that still use pinned memory.
  ~GpuLink() override { work_.drain(); }

 private:
  std::unique_ptr<AsyncCopy::Event> start(const Tensor& from, const Tensor& to,
                                          Direction direction) override {
    GpuQueue& copies = *copies_[direction];
    copies.wait_for(*mark(work_));
    copies.copy(from.data(), to.data(), from.bytes(),
                direction == kToHost ? GpuQueue::kToHost : GpuQueue::kToDevice);
    return std::make_unique<CopyEvent>(copies, work_);
  }

  GpuQueue& work_;
  std::unique_ptr<GpuQueue> copies_[2] = {work_.create_queue(), work_.create_queue()};
};

}  // namespace

std::unique_ptr<HostLink> GpuDevice::make_link() { return std::make_unique<GpuLink>(queue()); }

}  // namespace megalith
