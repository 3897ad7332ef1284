// Finds GPUs without a vendor library, from /sys and /dev. `root` is the folder that holds both.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace megalith {

/// Whether this value of CUDA_VISIBLE_DEVICES, which is null if it is not set, hides every GPU.
bool hides_all_gpus(const char* visible_devices);

/// The device nodes of the NVIDIA GPUs that this process may open.
std::vector<Path> usable_nvidia_gpus(const Path& root);

/// The PCI address of each tile of the Intel GPUs that this process may open, in Level Zero's
/// order. `mask` and `hierarchy` are the values of ZE_AFFINITY_MASK and ZE_FLAT_DEVICE_HIERARCHY.
/// Under COMPOSITE, the mask lists GPU or GPU.TILE; otherwise it numbers all tiles in one series.
std::vector<std::string> visible_intel_tiles(const Path& root, std::string_view mask,
                                             std::string_view hierarchy);

/// The same for this machine and environment.
std::vector<std::string> visible_intel_tiles();

/// The logical CPUs of a PCI device's NUMA node, in ascending order. Empty if they are unknown.
std::vector<int> cores_local_to(const Path& root, const std::string& pci_address);

/// Refuses to run on CPUs if the machine has a GPU that could not be opened, for the reason given
/// for its vendor. Integrated graphics do not count, nor does a GPU that a container or a scheduler
/// hides from this process.
void refuse_unused_gpu(const Path& root, std::string_view cuda_problem,
                       std::string_view xpu_problem);

}  // namespace megalith
