#include "device/host_link.h"

#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/integers.h"
#include "device/gpu/gpu_device.h"

namespace megalith {
namespace {

class CpuLink final : public HostLink {
 public:
  CpuLink() : HostLink(reserve, 256 * kMiB) {}

 private:
  static std::shared_ptr<std::byte> reserve(int64_t bytes) {
    constexpr int64_t kPageBytes = 4 * kKiB;
    void* pages = std::aligned_alloc(kPageBytes, round_up(bytes, kPageBytes));
    if (pages == nullptr)
      fail("out of memory: cannot get another {} MiB to offload to", divide_up(bytes, kMiB));
    return {static_cast<std::byte*>(pages), [](std::byte* first) { std::free(first); }};
  }

  std::unique_ptr<AsyncCopy::Event> start(const Tensor& from, const Tensor& to,
                                          Direction /*direction*/) override {
    std::memcpy(to.data(), from.data(), from.bytes());
    return nullptr;
  }
};

/// Like the dry device, it allocates addresses that are never mapped.
class DryLink final : public HostLink {
 public:
  DryLink() : HostLink(reserve, kChunkBytes) {}

 private:
  static constexpr int64_t kChunkBytes = int64_t{1} << 60;

  static std::shared_ptr<std::byte> reserve(int64_t /*bytes*/) {
    return {std::bit_cast<std::byte*>(2 * kChunkBytes), [](std::byte*) {}};
  }

  std::unique_ptr<AsyncCopy::Event> start(const Tensor& /*from*/, const Tensor& /*to*/,
                                          Direction /*direction*/) override {
    return nullptr;
  }
};

}  // namespace

AsyncCopy::AsyncCopy(Tensor from, Tensor to, std::unique_ptr<Event> event)
    : from_(std::move(from)), to_(std::move(to)), event_(std::move(event)) {}

AsyncCopy& AsyncCopy::operator=(AsyncCopy&& other) noexcept {
  wait();
  from_ = std::exchange(other.from_, {});
  to_ = std::exchange(other.to_, {});
  event_ = std::move(other.event_);
  return *this;
}

Tensor AsyncCopy::wait() noexcept {
  if (event_) event_->make_device_wait();
  event_ = nullptr;
  from_ = {};
  return std::exchange(to_, {});
}

Tensor AsyncCopy::finish() {
  if (event_) event_->synchronize();
  event_ = nullptr;
  return wait();
}

HostLink::HostLink(Arena::Reserve reserve, int64_t chunk_bytes)
    : arena_(std::move(reserve), chunk_bytes) {}

Tensor HostLink::empty(DType type, Shape shape) {
  return {arena_.allocate(shape.size() * size_of(type)), type, shape};
}

AsyncCopy HostLink::to_host(const Tensor& from, const Tensor& to) {
  traffic_.to_host += from.bytes();
  return copy(from, to, kToHost);
}

AsyncCopy HostLink::to_device(const Tensor& from, const Tensor& to) {
  traffic_.to_device += from.bytes();
  return copy(from, to, kToDevice);
}

AsyncCopy HostLink::copy(const Tensor& from, const Tensor& to, Direction direction) {
  expect(from.is_contiguous() && to.is_contiguous() && from.bytes() == to.bytes(),
         "the host exchanges contiguous tensors of one size");
  return {from, to, from.size() > 0 ? start(from, to, direction) : nullptr};
}

std::unique_ptr<HostLink> make_host_link(Device& device) {
  if (device.as_dry() != nullptr) return std::make_unique<DryLink>();
  if (device.is_gpu()) return as_gpu(device).make_link();
  return std::make_unique<CpuLink>();
}

}  // namespace megalith
