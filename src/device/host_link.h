// Pinned host memory, and host-device copies that overlap with the device's computation.
//
// A copy starts once the work already queued on the device is done. Copies in one direction keep
// their order; the two directions are independent. Not thread-safe.
#pragma once

#include <memory>

#include "device/device.h"

namespace megalith {

/// A copy in flight. It keeps both tensors alive until it is waited for, by the destructor at the
/// latest.
class [[nodiscard]] AsyncCopy {
 public:
  /// Marks the end of the copy in its stream.
  class Event {
   public:
    virtual ~Event() = default;
    virtual void make_device_wait() noexcept = 0;
    virtual void synchronize() = 0;
  };

  AsyncCopy() = default;
  /// Without an event, the copy is already complete.
  AsyncCopy(Tensor from, Tensor to, std::unique_ptr<Event> event = nullptr);
  AsyncCopy(AsyncCopy&& other) noexcept { *this = std::move(other); }
  AsyncCopy& operator=(AsyncCopy&& other) noexcept;
  ~AsyncCopy() { wait(); }

  /// Whether it has yet to be waited for.
  explicit operator bool() const { return static_cast<bool>(to_); }

  /// Orders the device's later work, and so all later copies, after this one, without blocking the
  /// host. The first call returns the destination.
  Tensor wait() noexcept;

  /// Like wait(), but blocks until the copy is complete, so that the host can use its own buffer.
  Tensor finish();

 private:
  Tensor from_;
  Tensor to_;
  std::unique_ptr<Event> event_;
};

struct HostTraffic {
  int64_t to_host = 0;  ///< In bytes.
  int64_t to_device = 0;
};

/// It must outlive its tensors and copies, and its device must outlive it.
class HostLink {
 public:
  virtual ~HostLink() = default;

  /// An uninitialised host tensor, pinned if the device is a GPU. It may reuse memory whose last
  /// copy is still in flight after wait(), so allocate buffers that the host itself writes before
  /// any copy. With a dry device it must not be touched.
  Tensor empty(DType type, Shape shape);

  /// Both tensors are contiguous and of equal size in bytes. The host's must come from empty().
  AsyncCopy to_host(const Tensor& from, const Tensor& to);
  AsyncCopy to_device(const Tensor& from, const Tensor& to);

  const MemoryUse& memory() const { return arena_.use(); }

  /// Totals since the link was made.
  const HostTraffic& traffic() const { return traffic_; }

 protected:
  enum Direction { kToHost, kToDevice };

  HostLink(Arena::Reserve reserve, int64_t chunk_bytes);

 private:
  AsyncCopy copy(const Tensor& from, const Tensor& to, Direction direction);

  /// Returns null if the copy is already complete.
  virtual std::unique_ptr<AsyncCopy::Event> start(const Tensor& from, const Tensor& to,
                                                  Direction direction) = 0;

  Arena arena_;
  HostTraffic traffic_;
};

/// The link reserves no memory until the first empty().
std::unique_ptr<HostLink> make_host_link(Device& device);

}  // namespace megalith
