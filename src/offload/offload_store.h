// The tensors that a rank keeps off its device, the host's cores that work on them, and the copies
// between the tiers. It must outlive its tensors.
#pragma once

#include <future>
#include <memory>

#include "device/host_link.h"
#include "offload/disk.h"
#include "offload/offload_settings.h"

namespace megalith {

class OffloadStore {
 public:
  OffloadStore(Device& device, const OffloadSettings& settings);

  const OffloadSettings& settings() const { return settings_; }

  /// Runs kernels on host memory. It is the device itself if that is a CPU.
  Device& worker() { return cores_ ? *cores_ : device_; }
  bool is_beside_cpu() const { return !cores_; }

  /// Uploads to and downloads from the tensors of the optimizer's tier.
  Device& holder() { return settings_.optimizer == Tier::kDisk ? disk_ : worker(); }

  Disk& disk() { return disk_; }

  /// Every copy from or to staging() must end with finish(), since the host writes to such memory.
  HostLink& link() { return *link_; }

  /// A new [1, size] tensor on the host or the disk.
  Tensor zeros(Tier tier, DType type, int64_t size);

  /// A [1, size] tensor that the worker, the link and the disk can all use.
  Tensor staging(DType type, int64_t size);

  /// Takes the space on the disk, once all its tensors are known.
  void open();

  /// The most that it has taken, beside the device's own memory.
  int64_t host_bytes() const { return link_->memory().peak; }
  int64_t disk_bytes() const { return disk_.memory().peak; }

 private:
  Device& device_;
  OffloadSettings settings_;
  std::unique_ptr<Device> cores_;
  std::unique_ptr<HostLink> link_;
  Disk disk_;  // It ends first, as its requests may still use the link's memory.
};

/// Compute weights on their way from their tier to the device.
class Arrival {
 public:
  Arrival() = default;
  Arrival(OffloadStore& depot, const Tensor& stored, const Tensor& to);

  /// Puts the device's later work after it. Returns the destination, the first time.
  Tensor wait();

 private:
  OffloadStore* depot_ = nullptr;
  Transit transit_;
  Tensor staged_;
  Tensor to_;
  std::future<void> reading_;
};

}  // namespace megalith
