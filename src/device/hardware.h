// The properties that decide which kernels a device runs and how much memory a job takes. A real
// device reports them and a dry device imitates them, so this needs no vendor header.
#pragma once

#include <string_view>

#include "base/integers.h"

namespace megalith {

enum class DeviceKind { kCpu, kCuda, kXpu };

/// The value of --device that selects it.
constexpr std::string_view name_of(DeviceKind kind) {
  return kind == DeviceKind::kCpu ? "cpu" : kind == DeviceKind::kCuda ? "cuda" : "xpu";
}

/// The library that runs attention on such a GPU.
constexpr std::string_view attention_library(DeviceKind gpu) {
  return gpu == DeviceKind::kXpu ? "oneDNN" : "cuDNN";
}

// Compute capabilities, times ten.
inline constexpr int kAmpere = 80;
inline constexpr int kAda = 89;
inline constexpr int kHopper = 90;
inline constexpr int kBlackwell = 100;

/// The workspace of a GPU's GEMM library, of the size that NVIDIA recommends for Hopper.
inline constexpr int64_t kGemmWorkspaceBytes = 32 * kMiB;

// Allowances for a process's GPU memory outside its tensors. The libraries load their code lazily,
// so a starting job can measure the first but not the second.
inline constexpr int64_t kGpuContextBytes = 600 * kMiB;
inline constexpr int64_t kGpuLibrariesBytes = 300 * kMiB;

/// How cuDNN's attention backward pass sums the queries' gradient over the tiles of keys.
enum class CudnnBackward {
  kKeepsScores,  ///< Deterministic, with every score's gradient in the workspace.
  kOrdered,      ///< Deterministic and slower, in linear memory. Hopper, from cuDNN 9.25 on.
  kAtomic,       ///< The fastest, in linear memory. Its bits differ from run to run.
};

struct Hardware {
  DeviceKind kind = DeviceKind::kCpu;
  int threads = 1;
  int64_t memory_bytes = 0;  ///< Total memory.

  // The rest is for GPUs.
  int capability = kAmpere;   ///< These two are NVIDIA's.
  int cudnn_version = 91900;  ///< As cuDNN writes 9.19.0; 0 for none.
  /// Memory in use before the job's first tensor, by the driver's context and by other processes.
  int64_t occupied_bytes = kGpuContextBytes;
  bool fast_attention = false;  ///< For these two, see DeviceSettings.
  bool portable_dropout = false;
};

}  // namespace megalith
