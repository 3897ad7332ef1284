// Takes offloaded shards through host memory a window at a time. While the worker has one window,
// the next is read and the last is written, so three of them are all the memory that it needs.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "params/shard.h"

namespace megalith {

class OffloadStore;

enum class Access { kNone, kRead, kWrite, kUpdate };

/// What a sweep does to each of a shard's buffers. Those that it leaves out are empty in its
/// windows, so that no kernel is handed an address that stands for a place on the disk.
struct Accesses {
  Access master = Access::kNone;
  Access gradient = Access::kNone;
  Access state = Access::kNone;
  bool rounds = false;  ///< Whether it writes all of `rounded`, where a window has that.
};

struct ShardWithState {
  Shard shard;
  std::vector<Tensor> state;  ///< Like the shard's master weights.
};

/// Calls `visit(window)` for consecutive parts of each shard, whose buffers the depot's
/// worker can then use. On return all is back in its tier.
void for_each_window(OffloadStore& offload, std::span<const ShardWithState> shards,
                     const Accesses& accesses,
                     const std::function<void(const ShardWithState&)>& visit);

}  // namespace megalith
