// Error checks and ownership for the CUDA runtime, and the loading of NVIDIA's other libraries.
// Those are loaded only when a GPU is opened: they take half a gigabyte, and a machine without a
// GPU may not have them.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <type_traits>

namespace megalith {

inline constexpr int kCudaMajorVersion = CUDART_VERSION / 1000;

/// Throws "CUDA cannot <action>: ..." for any status but success.
void check_cuda(cudaError_t status, const char* action);

/// The number of this thread's GPU.
int current_gpu();

/// A handle of a C library, with the function that destroys it.
template <class Handle, class Status = cudaError_t>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Status (*)(Handle)>;

/// The stream does not synchronize with the default stream.
Owned<cudaStream_t> create_stream();
Owned<cudaEvent_t> create_event(unsigned flags = cudaEventDisableTiming);

/// Searches the loader's path, then the folders in which the build found CUDA and cuDNN, then
/// NVIDIA's Python packages, beside ours or in an environment on the PATH. Returns null if that
/// fails, with the reason in dlerror(). A library is never unloaded.
void* load_library(const std::string& name);

/// Refuses a library that lacks the symbol.
void* find_symbol(void* library, const char* name);

}  // namespace megalith
