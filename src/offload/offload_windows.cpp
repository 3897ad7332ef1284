#include "offload/offload_windows.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/integers.h"
#include "kernels/copy.h"
#include "offload/offload_store.h"

namespace megalith {
namespace {

/// In elements. This is a whole number of disk blocks in every type.
constexpr int64_t kWindow = kMiB;

/// A part of a shard, with staging buffers in place of the tensors that the CPU cannot access.
class Window {
 public:
  Window(OffloadStore& offload, const ShardWithState& whole, const Extent& extent,
         const Accesses& accesses)
      : offload_(offload), part_{whole.shard.part(extent), whole.state} {
    const OffloadSettings& tiers = offload.settings();
    stage(part_.shard.master, tiers.optimizer, accesses.master);
    stage(part_.shard.gradient, tiers.optimizer, accesses.gradient);
    for (Tensor& flat : part_.state) {
      flat = whole.shard.within(flat, extent);
      stage(flat, tiers.optimizer, accesses.state);
    }
    Tensor& rounded = part_.shard.rounded;
    if (!accesses.rounds) rounded = {};
    if (!rounded) return;
    stage(rounded, tiers.parameters, Access::kWrite);
    // Kernels round only to 16 bits.
    if (rounded.type() == DType::kF32) std::swap(rounded, copy_of_master_);
  }

  const ShardWithState& part() const { return part_; }

  void wait() {
    for (std::future<void>& request : requests_) request.get();
    requests_.clear();
    copy_.finish();
  }

  void write_back() {
    if (copy_of_master_)
      launch(offload_.cpu(), Copy{.from = part_.shard.master, .to = {copy_of_master_}});
    for (const auto& [staged, stored, tier] : written_) {
      if (tier == MemoryTier::kDisk) {
        requests_.push_back(offload_.disk().write(staged, stored));
      } else {
        copy_ = offload_.link().to_device(staged, stored);
      }
    }
  }

 private:
  struct Written {
    Tensor staged;
    Tensor stored;
    MemoryTier tier;
  };

  void stage(Tensor& flat, MemoryTier tier, Access access) {
    if (access == Access::kNone) flat = {};
    if (!flat || tier == MemoryTier::kHost) return;
    const Tensor stored = std::exchange(flat, offload_.staging(flat.type(), flat.size()));
    if (access != Access::kWrite) requests_.push_back(offload_.disk().read(stored, flat));
    if (access != Access::kRead) written_.push_back({flat, stored, tier});
  }

  OffloadStore& offload_;
  ShardWithState part_;
  Tensor copy_of_master_;
  std::vector<Written> written_;
  std::vector<std::future<void>> requests_;
  AsyncCopy copy_;  // Only compute weights can be on the device.
};

}  // namespace

void for_each_window(OffloadStore& offload, std::span<const ShardWithState> shards,
                     const Accesses& accesses,
                     const std::function<void(const ShardWithState&)>& visit) {
  std::vector<std::pair<size_t, Extent>> parts;
  for (size_t index = 0; index < shards.size(); ++index) {
    const Extent& held = shards[index].shard.held;
    for (int64_t first = held.first; first < held.end(); first += kWindow)
      parts.emplace_back(index, overlap(held, {first, kWindow}));
  }
  std::deque<Window> windows;
  const auto open = [&](size_t i) {
    if (i < parts.size())
      windows.emplace_back(offload, shards[parts[i].first], parts[i].second, accesses);
  };
  open(0);
  for (size_t i = 0; i < parts.size(); ++i) {
    Window& window = windows.back();
    open(i + 1);
    window.wait();
    visit(window.part());
    window.write_back();
    if (i == 0) continue;
    windows.front().wait();
    windows.pop_front();
  }
  for (Window& window : windows) window.wait();
}

}  // namespace megalith
