// Looks for GPUs that we could not open, from what Linux shows under /sys and /dev.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace megalith {

/// Whether this value of CUDA_VISIBLE_DEVICES, which is null if it is not set, asks for no GPU.
bool hides_all_gpus(const char* visible_devices);

/// The device nodes under `root` of the cards that this process may open.
std::vector<Path> usable_nvidia_cards(const Path& root);

/// Refuses the machine under `root` if it has a GPU for this process, given that CUDA found none
/// because of `cuda_problem`. Integrated graphics do not count, nor does a card that a container
/// or a batch system keeps from us.
void refuse_unused_gpu(const Path& root, std::string_view cuda_problem);

}  // namespace megalith
