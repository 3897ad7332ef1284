#include "offload/offload_store.h"

#include <utility>

#include "base/machine.h"
#include "device/cpu/cpu_device.h"
#include "kernels/copy.h"

namespace megalith {
namespace {

std::unique_ptr<Device> cores_beside(Device& device, int64_t threads) {
  if (device.kind() == DeviceKind::kCpu) return nullptr;
  if (device.as_dry() != nullptr) return std::make_unique<DryDevice>(Hardware());
  return std::make_unique<CpuDevice>(threads > 0 ? static_cast<int>(threads) : usable_cores());
}

}  // namespace

OffloadStore::OffloadStore(Device& device, const OffloadSettings& settings)
    : device_(device),
      settings_(settings),
      cores_(cores_beside(device, settings.threads)),
      link_(make_host_link(device)),
      disk_(settings.folder) {}

Tensor OffloadStore::zeros(Tier tier, DType type, int64_t size) {
  if (tier == Tier::kDisk) return disk_.zeros(type, size);
  Tensor flat = link_->empty(type, {1, size});
  launch(worker(), Fill{.out = flat});
  return flat;
}

Tensor OffloadStore::staging(DType type, int64_t size) {
  const Shape room{1, room_for_blocks(size * size_of(type))};
  return on_blocks(cores_ ? link_->empty(DType::kU8, room) : device_.empty(DType::kU8, room), type,
                   size);
}

void OffloadStore::open() {
  if (settings_.uses(Tier::kDisk) && device_.as_dry() == nullptr) disk_.open();
}

Arrival::Arrival(OffloadStore& depot, const Tensor& stored, const Tensor& to) : depot_(&depot) {
  if (depot.settings().parameters == Tier::kHost) {
    transit_ = depot.link().to_device(stored, to);
    return;
  }
  staged_ = depot.staging(stored.type(), stored.size());
  to_ = to;
  reading_ = depot.disk().read(stored, staged_);
}

Tensor Arrival::wait() {
  if (!reading_.valid()) return transit_.wait();
  reading_.get();
  return depot_->link().to_device(std::exchange(staged_, {}), std::exchange(to_, {})).finish();
}

}  // namespace megalith
