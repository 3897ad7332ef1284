// A copy in host memory of the tensors that a rank saves, so that training may go on while they are
// written. Its memory is taken once, is pinned beside a GPU, and serves every save.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "device/cpu/cpu_device.h"
#include "device/host_link.h"

namespace megalith {

/// Without padding: what they take in a checkpoint, and in a snapshot.
int64_t stored_bytes(std::span<const PlacedTensor> tensors);

/// Empty if each host has the memory for snapshots of `bytes` on all its ranks, with some to spare.
/// Otherwise all ranks get the figures of the first host that has not.
std::string describe_memory_shortage(World& world, int64_t bytes, int64_t free_bytes);

class Snapshot {
 public:
  /// Has room for tensors like these.
  Snapshot(Device& device, const CheckpointContents& like);

  /// Returns the same contents with the copies in place of the tensors. Those of an earlier call
  /// are overwritten.
  CheckpointContents take(const CheckpointContents& contents);

  /// Any thread may download the copies through it.
  TensorMemory& holder() { return host_; }

 private:
  /// One for each piece.
  std::vector<PlacedTensor> allocate_like(std::span<const PlacedTensor> tensors);
  void copy(std::span<const PlacedTensor> tensors, std::span<const PlacedTensor> copies);

  Device& device_;
  CpuDevice host_{1};
  std::unique_ptr<HostLink> pinned_;  // Only beside a GPU.
  std::vector<PlacedTensor> weights_;
  std::vector<PlacedTensor> optimizer_state_;
};

}  // namespace megalith
