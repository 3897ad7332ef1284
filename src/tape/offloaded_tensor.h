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

  /// Lets go of the device's memory. The work that is queued before this hides the copy.
  void settle() { leaving_.wait(); }

  /// Starts copying it back for the next fetch(), beside the work that is queued until then.
  void prefetch();

  /// On the device, as often as it is wanted. Whoever changes it must offload it again.
  Tensor fetch();

 private:
  Device* device_ = nullptr;
  HostLink* host_ = nullptr;
  Tensor stored_;
  AsyncCopy leaving_;
  AsyncCopy arriving_;
};

}  // namespace megalith
