#include "device/dry_device.h"

#include <bit>
#include <cstring>

#include "base/error.h"
#include "device/cpu/cpu_device.h"

namespace megalith {
namespace {

/// The size and the start of the only chunk. No processor maps these addresses, so code that does
/// touch one fails at once.
constexpr int64_t kEndlessChunkBytes = int64_t{1} << 60;

Arena::Reserve reserve_once() {
  return [is_taken = false](int64_t bytes) mutable -> std::shared_ptr<std::byte> {
    if (is_taken || bytes > kEndlessChunkBytes) {
      refuse("one rank would need more than an exbibyte; check the sizes of the model and batch");
    }
    is_taken = true;
    return {std::bit_cast<std::byte*>(kEndlessChunkBytes), [](std::byte*) {}};
  };
}

}  // namespace

DryDevice::DryDevice(const Hardware& hardware)
    : Device(hardware.kind, reserve_once(), kEndlessChunkBytes), hardware_(hardware) {}

std::string DryDevice::description() const {
  return kind() == DeviceKind::kCuda ? "cuda" : CpuDevice(hardware_.threads).description();
}

void DryDevice::download(const Tensor& from, void* to) {
  if (from.size() > 0) std::memset(to, 0, from.bytes());
}

void DryDevice::count_launch(double bytes, double flops) {
  work_ = {work_.launches + 1, work_.flops + flops, work_.bytes + bytes};
}

}  // namespace megalith
