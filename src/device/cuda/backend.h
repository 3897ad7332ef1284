// The CUDA back end's entry points, for code that includes no vendor header.
#pragma once

#include <memory>
#include <string>

#include "device/host_link.h"
#include "device/open.h"
#include "device/stopwatch.h"

namespace megalith {

struct OpenedGpu {
  std::unique_ptr<Device> device;  ///< Null if CUDA sees no GPU.
  std::string problem;             ///< Why it sees none, and what to change.
};

/// Opens the local rank's GPU. It refuses one that is too old, or whose libraries are missing.
OpenedGpu open_gpu(const DeviceSettings& settings);

/// Pinned memory, and a stream for each of the GPU's two copy engines.
std::unique_ptr<HostLink> make_gpu_link(Device& gpu);
/// Times with events in the GPU's stream.
std::unique_ptr<Stopwatch> make_gpu_stopwatch(Device& gpu);

/// NVTX ranges, which label a thread's work in NVIDIA's profilers. They need no GPU.
void push_range(const char* label);
void pop_range();

}  // namespace megalith
