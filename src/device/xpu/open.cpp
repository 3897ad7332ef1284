#include "device/gpu/backend.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "device/accelerators.h"
#include "device/tile_choice.h"
#include "device/xpu/xpu_device.h"

namespace megalith {
namespace {

namespace info = sycl::info;

/// SYCL may also list other vendors' GPUs, and emulated accelerators.
std::vector<sycl::device> root_devices() {
  constexpr uint32_t kIntel = 0x8086;
  std::vector<sycl::device> devices = sycl::device::get_devices();
  std::erase_if(devices, [](const sycl::device& device) {
    if (device.is_cpu()) return false;
    return !device.is_gpu() || device.get_info<info::device::vendor_id>() != kIntel;
  });
  return devices;
}

std::vector<sycl::device> tiles_of(const sycl::device& device) {
  constexpr auto kByDomain = info::partition_property::partition_by_affinity_domain;
  if (!device.is_gpu() || device.get_info<info::device::partition_max_sub_devices>() < 2 ||
      std::ranges::count(device.get_info<info::device::partition_properties>(), kByDomain) == 0)
    return {};
  return device.create_sub_devices<kByDomain>(info::partition_affinity_domain::numa);
}

SyclDevice summary_of(const sycl::device& device) {
  const bool is_on_bus_zero = XpuDevice::pci_address_of(device).starts_with("0000:00:");
  return {.kind = device.is_cpu()  ? SyclDevice::kCpu
                  : is_on_bus_zero ? SyclDevice::kIntegratedGpu
                                   : SyclDevice::kDiscreteGpu,
          .is_level_zero = device.get_backend() == sycl::backend::ext_oneapi_level_zero,
          .sub_devices = static_cast<int>(tiles_of(device).size())};
}

/// What the kernels need and the device lacks; null if nothing.
const char* missing_feature(const sycl::device& device) {
  if (!device.has(sycl::aspect::fp64) || !device.has(sycl::aspect::fp16)) return "fp64 and fp16";
  const std::vector<size_t> sizes = device.get_info<info::device::sub_group_sizes>();
  if (std::ranges::count(sizes, 16) == 0 || std::ranges::count(sizes, 32) == 0)
    return "sub-groups of 16 and 32";
  if (device.get_info<info::device::local_mem_size>() < 128 * kKiB)
    return "128 KiB of local memory";
  return nullptr;
}

std::string why_no_gpu() {
  std::string settings;
  for (const char* name : {"ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"}) {
    if (has_env(name)) settings += fmt::format("{}=\"{}\", ", name, env_string(name));
  }
  return fmt::format(
      "SYCL sees no Intel GPU; source build-xpu/env.sh, and check {}{}that sycl-ls lists the GPU",
      settings, settings.empty() ? "" : "and ");
}

}  // namespace

std::optional<DeviceKind> built_gpu_kind() { return DeviceKind::kXpu; }

OpenedGpu open_gpu(const DeviceSettings& settings) {
  // A job's tensors are one allocation, which Level Zero would limit to less than the GPU has.
  setenv("UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS", "1", 0);
  const std::vector<sycl::device> roots = root_devices();
  std::vector<SyclDevice> summaries(roots.size());
  std::ranges::transform(roots, summaries.begin(), summary_of);
  const auto choice = choose_tile(summaries, settings.local_rank, settings.kind.has_value());
  if (!choice) return {.problem = why_no_gpu()};
  const sycl::device& root = roots[choice->root];
  // The CPU must not stand in unasked for a GPU whose driver is broken.
  const bool asks_for_cpu = env_string("ONEAPI_DEVICE_SELECTOR").ends_with(":cpu");
  if (root.is_cpu() && !asks_for_cpu && !visible_intel_tiles().empty())
    return {.problem = why_no_gpu()};
  const sycl::device device = choice->sub_device ? tiles_of(root).at(*choice->sub_device) : root;
  if (const char* feature = missing_feature(device)) {
    refuse(
        "the SYCL device ({}) lacks {}, which an Intel Max GPU has; choose another with "
        "ZE_AFFINITY_MASK, or pass --device cpu",
        device.get_info<info::device::name>(), feature);
  }
  return {std::make_unique<XpuDevice>(device, settings)};
}

// Intel's profilers show the kernels' own names.
void push_range(const char* /*label*/) {}

void pop_range() {}

}  // namespace megalith
