// Takes the place of a vendor's folder in a build for CPUs alone.
#include "device/gpu/backend.h"

namespace megalith {

std::optional<DeviceKind> built_gpu_kind() { return std::nullopt; }

OpenedGpu open_gpu(const DeviceSettings& /*settings*/) { return {}; }

void push_range(const char* /*label*/) {}

void pop_range() {}

}  // namespace megalith
