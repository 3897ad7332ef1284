#include "device/accelerators.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <fstream>
#include <set>
#include <sstream>
#include <vector>

#include "base/environment.h"
#include "base/error.h"

namespace megalith {
namespace {

constexpr const char* kPciDevices = "sys/bus/pci/devices";

constexpr unsigned kNvidia = 0x10de;
constexpr unsigned kAmd = 0x1002;
constexpr unsigned kIntel = 0x8086;
constexpr unsigned kDisplayClass = 0x03;
constexpr unsigned kAcceleratorClass = 0x12;

/// The entries of a folder whose names begin with `prefix`; none if it cannot be read.
std::vector<Path> entries(const Path& folder, std::string_view prefix = "") {
  std::vector<Path> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(prefix)) found.push_back(entry.path());
  }
  std::ranges::sort(found);
  return found;
}

/// 0 if the file cannot be read.
unsigned read_hexadecimal(const Path& file) {
  unsigned value = 0;
  std::ifstream(file) >> std::hex >> value;
  return value;
}

/// Also false where a cgroup denies the device.
bool may_use(const Path& node) { return access(node.c_str(), R_OK | W_OK) == 0; }

/// A device's folder under /sys/bus/pci/devices.
class PciDevice {
 public:
  explicit PciDevice(Path folder) : folder_(std::move(folder)) {}

  std::string address() const { return folder_.filename(); }

  /// A GPU with NVIDIA's driver is found under /dev instead. One with vfio-pci belongs to a VM.
  bool is_nvidia_gpu_without_driver() const {
    std::error_code ignored;
    const Path driver = std::filesystem::read_symlink(folder_ / "driver", ignored).filename();
    return is(kNvidia, kDisplayClass) && driver != "nvidia" && driver != "vfio-pci";
  }

  /// Integrated graphics have no memory of their own, so the driver names no vendor for it.
  bool is_amd_gpu() const {
    return is(kAmd, kAcceleratorClass) ||
           (is(kAmd, kDisplayClass) && !entries(folder_, "mem_info_vram_vendor").empty());
  }

  /// Integrated graphics sit on bus 0.
  bool is_usable_intel_gpu(const Path& root) const {
    const auto is_open = [&](const Path& node) {
      return may_use(root / "dev/dri" / node.filename());
    };
    return is(kIntel, kDisplayClass) && !address().starts_with("0000:00:") &&
           std::ranges::any_of(entries(folder_ / "drm", "renderD"), is_open);
  }

  /// The xe driver has a folder for each tile, and i915 one for each tile's GT.
  int intel_tiles() const {
    size_t tiles = entries(folder_, "tile").size();
    for (const Path& card : entries(folder_ / "drm", "card"))
      tiles = std::max(tiles, entries(card / "gt", "gt").size());
    return std::max(static_cast<int>(tiles), 1);
  }

 private:
  bool is(unsigned vendor, unsigned base_class) const {
    return read_hexadecimal(folder_ / "vendor") == vendor &&
           read_hexadecimal(folder_ / "class") >> 16 == base_class;
  }

  Path folder_;
};

/// Level Zero ignores the order of a mask's entries, and those that name nothing.
std::set<std::string> mask_entries(std::string_view mask) {
  std::set<std::string> found;
  std::istringstream list{std::string(mask)};
  for (std::string entry; std::getline(list >> std::ws, entry, ',');) found.insert(entry);
  return found;
}

[[noreturn]] void refuse_gpu(std::string_view vendor, const std::string& place,
                             std::string_view problem) {
  refuse(
      "--device auto found an {} GPU ({}) that it cannot use: {}. To run on the CPUs instead, "
      "pass --device cpu",
      vendor, place, problem);
}

}  // namespace

bool hides_all_gpus(const char* visible_devices) {
  if (visible_devices == nullptr) return false;
  // Slurm writes NoDevFiles for a job that has no GPU.
  const std::string_view list = visible_devices;
  return list.empty() || list.starts_with('-') || list == "NoDevFiles";
}

std::vector<Path> usable_nvidia_gpus(const Path& root) {
  std::vector<Path> nodes = entries(root / "dev", "nvidia");
  std::erase_if(nodes, [](const Path& node) {
    // GPUs are nvidia0, nvidia1, ...; nvidiactl and the like belong to the driver.
    const bool is_gpu = std::isdigit(node.string().back()) != 0 &&
                        node.filename().string().find('-') == std::string::npos;
    return !is_gpu || !may_use(node);
  });
  return nodes;
}

std::vector<std::string> visible_intel_tiles(const Path& root, std::string_view mask,
                                             std::string_view hierarchy) {
  const std::set<std::string> listed = mask_entries(mask);
  std::vector<std::string> visible;
  int gpu = 0;
  int flat_index = 0;
  for (const Path& folder : entries(root / kPciDevices)) {
    const PciDevice device(folder);
    if (!device.is_usable_intel_gpu(root)) continue;
    for (int tile = 0; tile < device.intel_tiles(); ++tile, ++flat_index) {
      const bool is_listed = hierarchy == "COMPOSITE"
                                 ? listed.contains(std::to_string(gpu)) ||
                                       listed.contains(fmt::format("{}.{}", gpu, tile))
                                 : listed.contains(std::to_string(flat_index));
      if (is_listed || mask.empty() || mask == "default") visible.push_back(device.address());
    }
    ++gpu;
  }
  return visible;
}

std::vector<std::string> visible_intel_tiles() {
  return visible_intel_tiles("/", env_string("ZE_AFFINITY_MASK"),
                             env_string("ZE_FLAT_DEVICE_HIERARCHY"));
}

std::vector<int> cores_local_to(const Path& root, const std::string& pci_address) {
  std::vector<int> cores;
  std::ifstream list(root / kPciDevices / pci_address / "local_cpulist");  // "0-51,104-155"
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (int core = first; core <= last; ++core) cores.push_back(core);
  }
  return cores;
}

void refuse_unused_gpu(const Path& root, std::string_view cuda_problem,
                       std::string_view xpu_problem) {
  constexpr std::string_view kUnsupported = "only NVIDIA and Intel GPUs are supported";
  for (const Path& node : usable_nvidia_gpus(root)) refuse_gpu("NVIDIA", node, cuda_problem);
  for (const Path& folder : entries(root / kPciDevices)) {
    const PciDevice device(folder);
    const std::string place = "PCI " + device.address();
    if (device.is_nvidia_gpu_without_driver()) refuse_gpu("NVIDIA", place, cuda_problem);
    if (device.is_amd_gpu() && may_use(root / "dev/kfd")) refuse_gpu("AMD", place, kUnsupported);
    if (device.is_usable_intel_gpu(root)) refuse_gpu("Intel", place, xpu_problem);
  }
}

}  // namespace megalith
