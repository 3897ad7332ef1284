// Pinned memory, and a stream for each of a GPU's two copy engines.
#pragma once

#include "device/host_link.h"

namespace megalith {

std::unique_ptr<HostLink> make_gpu_link(Device& gpu);

}  // namespace megalith
