// What decides the kernels that a device runs and the memory that a job takes from it. A real
// device describes itself this way, and a dry device imitates the description, so it needs no
// vendor header.
#pragma once

#include "base/integers.h"

namespace megalith {

enum class DeviceKind { kCpu, kCuda };

// Compute capabilities, times ten.
inline constexpr int kAmpere = 80;
inline constexpr int kAda = 89;
inline constexpr int kHopper = 90;
inline constexpr int kBlackwell = 100;

/// What NVIDIA recommends for Hopper.
inline constexpr int64_t kCublasWorkspaceBytes = 32 * kMiB;

// Allowances for what a process takes from a GPU beside its tensors. The libraries load their code
// only as they use it, so a job that is starting can measure the first but not the second.
inline constexpr int64_t kCudaContextBytes = 600 * kMiB;
inline constexpr int64_t kCudaLibrariesBytes = 300 * kMiB;

struct Hardware {
  DeviceKind kind = DeviceKind::kCpu;
  int threads = 1;
  int64_t memory_bytes = 0;  ///< All that it has.

  // The rest is for GPUs.
  int capability = kAmpere;
  int cudnn_version = 91900;  ///< As cuDNN writes 9.19.0; 0 for none.
  /// Taken before the job's first tensor: by the CUDA context, and by other processes.
  int64_t occupied_bytes = kCudaContextBytes;
  bool fast_attention = false;  ///< For these two, see DeviceSettings.
  bool portable_dropout = false;
};

}  // namespace megalith
