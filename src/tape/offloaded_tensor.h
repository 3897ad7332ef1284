// A tensor that is not needed for a while, and may spend that time in host memory.
#pragma once

#include "device/host_link.h"

namespace megalith {

class OffloadedTensor {
 public:
  OffloadedTensor() = default;

  /// Starts copying a contiguous tensor out. Without a `host` it stays where it is.
  OffloadedTensor(Device& device, HostLink* host, Tensor x);

  explicit operator bool() const { return static_cast<bool>(stored_); }

  /// Waits for that copy and frees the device's memory. Work that was queued meanwhile overlaps it.
  void settle() { leaving_.wait(); }

  /// Starts copying it back, which overlaps with the work that is queued until the next fetch().
  void prefetch();

  /// Returns it on the device, any number of times. A caller that changes it must offload it again.
  Tensor fetch();

 private:
  Device* device_ = nullptr;
  HostLink* host_ = nullptr;
  Tensor stored_;
  AsyncCopy leaving_;
  AsyncCopy arriving_;
};

}  // namespace megalith
