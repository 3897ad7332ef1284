// Streams offloaded shards through host memory one window at a time. While the CPU processes a
// window, the next is read and the previous one is written, so at most three are in memory.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "params/shard.h"

namespace megalith {

class OffloadStore;

enum class Access { kNone, kRead, kWrite, kUpdate };

/// How for_each_window() uses each of a shard's buffers. Unused ones are empty in the windows, so
/// that no kernel receives an address that stands for a disk offset.
struct Accesses {
  Access master = Access::kNone;
  Access gradient = Access::kNone;
  Access state = Access::kNone;
  bool rounds = false;  ///< Whether it writes all of `rounded`, where a window has that.
};

struct ShardWithState {
  Shard shard;
  std::vector<Tensor> state;  ///< Shaped like the shard's master weights.
};

/// Calls `visit(window)` on consecutive parts of each shard, with buffers that `offload.cpu()` can
/// use. Everything has been written back on return.
void for_each_window(OffloadStore& offload, std::span<const ShardWithState> shards,
                     const Accesses& accesses,
                     const std::function<void(const ShardWithState&)>& visit);

}  // namespace megalith
