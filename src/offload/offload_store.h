// A rank's offloaded tensors, the CPU that updates them, and the transfers between memory tiers.
// The store must outlive its tensors.
#pragma once

#include <future>
#include <memory>

#include "device/host_link.h"
#include "offload/disk.h"
#include "offload/offload_settings.h"
#include "params/shard.h"

namespace megalith {

class OffloadStore {
 public:
  OffloadStore(Device& device, const OffloadSettings& settings);

  const OffloadSettings& settings() const { return settings_; }

  /// Runs kernels on host memory. It is the device itself if that is a CPU.
  Device& cpu() { return host_cpu_ ? *host_cpu_ : device_; }
  bool device_is_cpu() const { return !host_cpu_; }

  /// Holds the tensors of the optimizer's tier.
  TensorMemory& optimizer_memory() {
    if (settings_.optimizer == MemoryTier::kDisk) return disk_;
    return cpu();
  }

  Disk& disk() { return disk_; }

  /// The host writes to staging() memory, so every copy from or to it must end with finish().
  HostLink& link() { return *link_; }

  /// A new [1, size] tensor on the host or the disk.
  Tensor zeros(MemoryTier tier, DType type, int64_t size);

  /// A [1, size] buffer that cpu(), link() and disk() can all use.
  Tensor staging(DType type, int64_t size);

  /// Creates the file on the disk. Call it after the last zeros().
  void open();

  /// Peak use, not counting the device's own memory.
  int64_t host_bytes() const { return link_->memory().peak; }
  int64_t disk_bytes() const { return disk_.bytes(); }

 private:
  Device& device_;
  OffloadSettings settings_;
  std::unique_ptr<Device> host_cpu_;
  std::unique_ptr<HostLink> link_;
  Disk disk_;  // Destroyed first, since its requests may still use the link's memory.
};

/// An asynchronous copy of offloaded compute weights to the device.
class WeightFetch {
 public:
  WeightFetch() = default;
  WeightFetch(OffloadStore& offload, const Tensor& stored, const Tensor& to);

  /// Orders the device's later work after the copy. The first call returns the destination.
  Tensor wait();

 private:
  OffloadStore* offload_ = nullptr;
  AsyncCopy copy_;
  Tensor staged_;
  Tensor to_;
  std::future<void> reading_;
};

/// Moves gradients from the device to the optimizer's tier, overlapped with the backward pass.
class GradientOffloader {
 public:
  explicit GradientOffloader(OffloadStore& offload) : offload_(offload) {}

  /// Finishes the previous transfer, and starts to write or add `gradient` to the shard's.
  void start(const Tensor& gradient, const Shard& shard, Write write);
  void finish();

 private:
  void put(const Tensor& gradient, const Shard& shard, Write write);

  OffloadStore& offload_;
  AsyncCopy copy_;
  const Shard* shard_ = nullptr;  // Null if the copy goes directly into the shard.
  Write write_ = Write::kOverwrite;
};

}  // namespace megalith
