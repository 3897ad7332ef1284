// Host memory beside a device, and copies to and from it that run beside the device's own work.
//
// A copy starts when the work that the device has been given so far is done. Copies in one
// direction keep their order; the two directions are independent. For one thread only.
#pragma once

#include <memory>

#include "device/device.h"

namespace megalith {

/// A copy under way. It keeps both tensors until it has been waited for, which the destructor does
/// at the latest.
class [[nodiscard]] AsyncCopy {
 public:
  /// The point in a queue of copies at which this one is over.
  class End {
   public:
    virtual ~End() = default;
    virtual void make_device_wait() noexcept = 0;
    virtual void synchronize() = 0;
  };

  AsyncCopy() = default;
  /// Without an `end` the copy is already over.
  AsyncCopy(Tensor from, Tensor to, std::unique_ptr<End> end = nullptr);
  AsyncCopy(AsyncCopy&& other) noexcept { *this = std::move(other); }
  AsyncCopy& operator=(AsyncCopy&& other) noexcept;
  ~AsyncCopy() { wait(); }

  /// Whether it has yet to be waited for.
  explicit operator bool() const { return static_cast<bool>(to_); }

  /// Puts the device's later work, and so all later copies, after this one. The host goes on at
  /// once. Returns the destination, the first time.
  Tensor wait() noexcept;

  /// The same, but returns only when the copy is over, so that the host may touch its own side.
  Tensor finish();

 private:
  Tensor from_;
  Tensor to_;
  std::unique_ptr<End> end_;
};

struct HostTraffic {
  int64_t to_host = 0;  ///< In bytes.
  int64_t to_device = 0;
};

/// It must outlive its tensors and transits, and its device must outlive it.
class HostLink {
 public:
  virtual ~HostLink() = default;

  /// A tensor in host memory, pinned beside a GPU, with undefined contents. It may take the place
  /// of one whose last copy had only wait(), so take what the host itself writes before any copy.
  /// Beside a dry device it must not be touched.
  Tensor empty(DType type, Shape shape);

  /// Between contiguous tensors of equally many bytes, of which the host's comes from empty().
  AsyncCopy to_host(const Tensor& from, const Tensor& to);
  AsyncCopy to_device(const Tensor& from, const Tensor& to);

  const MemoryUse& memory() const { return arena_.use(); }

  /// Since the start.
  const HostTraffic& traffic() const { return traffic_; }

 protected:
  enum Direction { kToHost, kToDevice };

  HostLink(Arena::Reserve reserve, int64_t chunk_bytes);

 private:
  AsyncCopy copy(const Tensor& from, const Tensor& to, Direction direction);

  /// Null if the copy is over on return.
  virtual std::unique_ptr<AsyncCopy::End> start(const Tensor& from, const Tensor& to,
                                                Direction direction) = 0;

  Arena arena_;
  HostTraffic traffic_;
};

/// It takes no memory until it is asked for some.
std::unique_ptr<HostLink> make_host_link(Device& device);

}  // namespace megalith
