#include "kernels/launch.h"

#include <dnnl.h>
#include <fmt/format.h>
#include <hwy/highway.h>

namespace megalith {

std::string cpu_libraries() {
  const dnnl_version_t& onednn = *dnnl_version();
  return fmt::format("oneDNN {}.{}.{}, Highway {}.{}.{} with {}", onednn.major, onednn.minor,
                     onednn.patch, HWY_MAJOR, HWY_MINOR, HWY_PATCH,
                     hwy::TargetName(hwy::SupportedAndGeneratedTargets().front()));
}

}  // namespace megalith
