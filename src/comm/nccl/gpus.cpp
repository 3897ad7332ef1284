#include "comm/nccl/gpus.h"

#include <array>

#include "device/cuda/runtime.h"

namespace megalith {

std::string gpu_address() {
  int gpu = 0;
  check_cuda(cudaGetDevice(&gpu), "get the GPU's PCI address");
  std::array<char, 32> address{};
  check_cuda(cudaDeviceGetPCIBusId(address.data(), address.size(), gpu),
             "get the GPU's PCI address");
  return address.data();
}

std::shared_ptr<std::byte> reserve_pinned_memory(int64_t bytes) {
  void* start = nullptr;
  check_cuda(cudaMallocHost(&start, bytes), "pin host memory");
  return {static_cast<std::byte*>(start), cudaFreeHost};
}

}  // namespace megalith
