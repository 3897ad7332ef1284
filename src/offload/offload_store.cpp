#include "offload/offload_store.h"

#include <utility>

#include "base/machine.h"
#include "device/cpu/cpu_device.h"
#include "kernels/copy.h"
#include "offload/offload_windows.h"

namespace megalith {
namespace {

std::unique_ptr<Device> host_cpu_for(Device& device, int64_t threads) {
  if (device.kind() == DeviceKind::kCpu) return nullptr;
  if (device.as_dry() != nullptr) return std::make_unique<DryDevice>(Hardware());
  return std::make_unique<CpuDevice>(threads > 0 ? static_cast<int>(threads) : usable_cores());
}

}  // namespace

OffloadStore::OffloadStore(Device& device, const OffloadSettings& settings)
    : device_(device),
      settings_(settings),
      host_cpu_(host_cpu_for(device, settings.threads)),
      link_(make_host_link(device)),
      disk_(settings.folder) {}

Tensor OffloadStore::zeros(MemoryTier tier, DType type, int64_t size) {
  if (tier == MemoryTier::kDisk) return disk_.zeros(type, size);
  Tensor flat = link_->empty(type, {1, size});
  launch(cpu(), Fill{.out = flat});
  return flat;
}

Tensor OffloadStore::staging(DType type, int64_t size) {
  const Shape buffer{1, bytes_with_alignment(size * size_of(type))};
  return block_aligned(
      host_cpu_ ? link_->empty(DType::kU8, buffer) : device_.empty(DType::kU8, buffer), type, size);
}

void OffloadStore::open() {
  if (settings_.uses(MemoryTier::kDisk) && device_.as_dry() == nullptr) disk_.open();
}

WeightFetch::WeightFetch(OffloadStore& offload, const Tensor& stored, const Tensor& to)
    : offload_(&offload) {
  if (offload.settings().parameters == MemoryTier::kHost) {
    copy_ = offload.link().to_device(stored, to);
    return;
  }
  staged_ = offload.staging(stored.type(), stored.size());
  to_ = to;
  reading_ = offload.disk().read(stored, staged_);
}

Tensor WeightFetch::wait() {
  if (!reading_.valid()) return copy_.wait();
  reading_.get();
  return offload_->link().to_device(std::exchange(staged_, {}), std::exchange(to_, {})).finish();
}

void GradientOffloader::start(const Tensor& gradient, const Shard& shard, Write write) {
  finish();
  if (write == Write::kOverwrite && offload_.settings().optimizer == MemoryTier::kHost) {
    copy_ = offload_.link().to_host(gradient, shard.gradient);
  } else if (offload_.device_is_cpu()) {
    put(gradient, shard, write);
  } else {
    copy_ = offload_.link().to_host(gradient, offload_.staging(gradient.type(), gradient.size()));
    shard_ = &shard;
    write_ = write;
  }
}

void GradientOffloader::finish() {
  const Tensor gradient = copy_.finish();
  if (shard_ != nullptr) put(gradient, *std::exchange(shard_, nullptr), write_);
}

void GradientOffloader::put(const Tensor& gradient, const Shard& shard, Write write) {
  const ShardWithState whole{shard};
  for_each_window(offload_, {&whole, 1},
                  {.gradient = write == Write::kAdd ? Access::kUpdate : Access::kWrite},
                  [&](const ShardWithState& window) {
                    launch(offload_.cpu(), Copy{.from = shard.within(gradient, window.shard.held),
                                                .to = {window.shard.gradient, write}});
                  });
}

}  // namespace megalith
