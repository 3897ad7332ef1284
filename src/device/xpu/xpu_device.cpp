#include "device/xpu/xpu_device.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "device/xpu/onednn.h"
#include "device/xpu/onemkl.h"

namespace megalith {
namespace {

namespace intel = sycl::ext::intel::info::device;

int64_t total_bytes(const sycl::device& device) {
  return static_cast<int64_t>(device.get_info<sycl::info::device::global_mem_size>());
}

/// A job that has been planned reserves one chunk for each arena, in which the tensors then lie as
/// they did in the dry run. `held` returns what both have reserved.
Arenas usm_arenas(const sycl::device& device, const std::function<int64_t()>& held) {
  const Arena::Reserve reserve = [queue = sycl::queue(device),
                                  held](int64_t bytes) -> std::shared_ptr<std::byte> {
    auto* start = sycl::aligned_alloc_device<std::byte>(Arena::kAlignment, bytes, queue);
    if (start != nullptr) return {start, [queue](std::byte* memory) { sycl::free(memory, queue); }};
    fail_for_gpu_memory(
        DeviceKind::kXpu,
        fmt::format("this rank holds {} MiB, another {} MiB are needed, and the GPU has {} MiB",
                    held() / kMiB, divide_up(bytes, kMiB), total_bytes(queue.get_device()) / kMiB));
  };
  return {std::make_unique<Arena>(reserve, 512 * kMiB),
          std::make_unique<Arena>(reserve, kGemmWorkspaceBytes)};
}

}  // namespace

XpuDevice::XpuDevice(const sycl::device& device, const DeviceSettings& settings)
    : GpuDevice({.kind = DeviceKind::kXpu, .memory_bytes = total_bytes(device)},
                usm_arenas(device, [this] { return memory().reserved; }),
                std::make_unique<XpuQueue>(device)),
      device_(device),
      onednn_(open_onednn(*this)),
      uses_onednn_attention_(settings.uses_attention_library) {
  notes_fallback_ = uses_onednn_attention_;
  make_onemkl_reproducible();
  if (device.has(sycl::aspect::ext_intel_free_memory)) {
    hardware_.occupied_bytes =
        hardware_.memory_bytes - static_cast<int64_t>(device.get_info<intel::free_memory>());
  }
}

XpuDevice::~XpuDevice() { queue().drain(); }

std::string XpuDevice::description() const {
  std::string name = device_.get_info<sycl::info::device::name>();
  name.erase(name.find_last_not_of(' ') + 1);
  return fmt::format("xpu ({}{}, {} GiB, {}, {})",
                     runs_on_cpu() ? "no GPU but SYCL's CPU device, " : "", name,
                     capacity_bytes() / kGiB, onemkl_version(), onednn_version());
}

std::string XpuDevice::identifier() const {
  if (!device_.has(sycl::aspect::ext_intel_device_info_uuid)) return pci_address();
  return fmt::format("{:02x}", fmt::join(device_.get_info<intel::uuid>(), ""));
}

std::string XpuDevice::pci_address_of(const sycl::device& device) {
  return device.has(sycl::aspect::ext_intel_pci_address) ? device.get_info<intel::pci_address>()
                                                         : "";
}

}  // namespace megalith
