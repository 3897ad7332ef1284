#include "device/dry_device.h"

#include <bit>
#include <cstring>

#include "device/cpu/cpu_device.h"

namespace megalith {
namespace {

/// These addresses are never mapped, so code that touches one crashes at once.
class UnmappedRange final : public AddressRange {
 public:
  std::byte* start() const override { return std::bit_cast<std::byte*>(int64_t{1} << 60); }
  void extend(int64_t /*bytes*/) override {}
};

Arenas dry_arenas(DeviceKind kind) {
  const auto arena = [] { return std::make_unique<Arena>(std::make_unique<UnmappedRange>()); };
  return {arena(), kind == DeviceKind::kCpu ? nullptr : arena()};
}

}  // namespace

DryDevice::DryDevice(const Hardware& hardware, bool has_ragged_batches)
    : Device(hardware.kind, dry_arenas(hardware.kind)),
      hardware_(hardware),
      has_ragged_batches_(has_ragged_batches) {}

std::string DryDevice::description() const {
  return is_gpu() ? std::string(name_of(kind())) : CpuDevice(hardware_.threads).description();
}

void DryDevice::download(const Tensor& from, void* to) {
  if (from.size() > 0) std::memset(to, 0, from.bytes());
}

void DryDevice::count_launch(double bytes, double flops) {
  cost_ = {cost_.launches + 1, cost_.flops + flops, cost_.bytes + bytes};
}

}  // namespace megalith
