// Errors and ownership for the CUDA runtime's C interface.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

namespace megalith {

inline constexpr int kCudaMajorVersion = CUDART_VERSION / 1000;

/// Throws "cannot <action>: ..." unless all is well.
void check_cuda(cudaError_t status, const char* action);

/// A handle of a C library, with the function that destroys it.
template <class Handle, class Status = cudaError_t>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Status (*)(Handle)>;

/// One that does not wait for the default stream.
Owned<cudaStream_t> create_stream();

}  // namespace megalith
