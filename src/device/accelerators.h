// Finds GPUs without a vendor library, from /sys and /dev.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace megalith {

/// Whether this value of CUDA_VISIBLE_DEVICES, which is null if it is not set, hides every GPU.
bool hides_all_gpus(const char* visible_devices);

/// The device nodes under `root` of the NVIDIA GPUs that this process may open.
std::vector<Path> usable_nvidia_gpus(const Path& root);

/// Refuses to run on CPUs if the machine under `root` has a GPU that CUDA could not open because
/// of `cuda_problem`. Integrated graphics do not count, nor does a GPU that a container or a
/// scheduler hides from this process.
void refuse_unused_gpu(const Path& root, std::string_view cuda_problem);

}  // namespace megalith
