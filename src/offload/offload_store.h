// The tensors that a rank keeps off its device, the host's cores that work on them, and the copies
// between the tiers. It must outlive its tensors.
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

  /// Uploads to and downloads from the tensors of the optimizer's tier.
  TensorMemory& optimizer_memory() {
    if (settings_.optimizer == MemoryTier::kDisk) return disk_;
    return cpu();
  }

  Disk& disk() { return disk_; }

  /// Every copy from or to staging() must end with finish(), since the host writes to such memory.
  HostLink& link() { return *link_; }

  /// A new [1, size] tensor on the host or the disk.
  Tensor zeros(MemoryTier tier, DType type, int64_t size);

  /// A [1, size] tensor that the worker, the link and the disk can all use.
  Tensor staging(DType type, int64_t size);

  /// Takes the space on the disk, once all its tensors are known.
  void open();

  /// The most that it has taken, beside the device's own memory.
  int64_t host_bytes() const { return link_->memory().peak; }
  int64_t disk_bytes() const { return disk_.bytes(); }

 private:
  Device& device_;
  OffloadSettings settings_;
  std::unique_ptr<Device> host_cpu_;
  std::unique_ptr<HostLink> link_;
  Disk disk_;  // It ends first, as its requests may still use the link's memory.
};

/// Compute weights on their way from their tier to the device.
class WeightFetch {
 public:
  WeightFetch() = default;
  WeightFetch(OffloadStore& offload, const Tensor& stored, const Tensor& to);

  /// Puts the device's later work after it. Returns the destination, the first time.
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

  /// Finishes the last one, and starts to put `term` into the shard's gradient.
  void start(const Tensor& term, const Shard& shard, Write write);
  void finish();

 private:
  void put(const Tensor& term, const Shard& shard, Write write);

  OffloadStore& offload_;
  AsyncCopy copy_;
  const Shard* shard_ = nullptr;  // Null if the copy lands in place.
  Write write_ = Write::kOverwrite;
};

}  // namespace megalith
