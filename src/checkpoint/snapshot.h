// A copy in host memory of the tensors that a rank saves, so that training can continue while they
// are written. The memory is allocated once, pinned when training on a GPU, and reused for every
// save.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "device/cpu/cpu_device.h"
#include "device/host_link.h"

namespace megalith {

/// The size of the tensors without padding, as in a checkpoint or a snapshot.
int64_t stored_bytes(std::span<const PlacedTensor> tensors);

/// Empty if every host has enough memory, with a margin, for a snapshot of `bytes` on each of its
/// ranks. Otherwise all ranks get a description of the first host that does not.
std::string describe_memory_shortage(World& world, int64_t bytes, int64_t free_bytes);

class Snapshot {
 public:
  /// Allocates memory for tensors like those of `like`.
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
  std::unique_ptr<HostLink> pinned_;  // Null when training on the CPU.
  std::vector<PlacedTensor> weights_;
  std::vector<PlacedTensor> optimizer_state_;
};

}  // namespace megalith
