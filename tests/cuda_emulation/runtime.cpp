// The calls of the CUDA runtime that the engine makes. Device memory is host memory.
#include <cuda.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "common_runtime.h"
#include "machine.h"

struct CUevent_st {  // NOLINT(readability-identifier-naming): CUDA's name.
  cudaStream_t stream = nullptr;
  size_t follows = 0;
};

namespace megalith::emulation {

Machine& machine() {
  static Machine the_machine;
  return the_machine;
}

}  // namespace megalith::emulation

using megalith::emulation::machine;

namespace {

std::set<cudaStream_t>& open_streams() {
  static std::set<cudaStream_t> streams;
  return streams;
}

// The driver's virtual memory, as pages that cannot be touched until they are given access.

CUresult get_attribute(int* value, CUdevice_attribute /*attribute*/, CUdevice /*device*/) {
  *value = machine().has_virtual_memory ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult reserve_addresses(void** start, size_t bytes) {
  *start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return *start == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult create_memory(CUmemGenericAllocationHandle* /*memory*/, size_t bytes) {
  const bool fits = std::cmp_less_equal(bytes, machine().memory_bytes - machine().taken_bytes);
  return fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

template <int kAccess>
CUresult set_access(void* start, size_t bytes) {
  return mprotect(start, bytes, kAccess) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult succeed() { return CUDA_SUCCESS; }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are not in our style.

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorNoDevice ? "no CUDA-capable device is detected" : "an emulated error";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = machine().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (machine().driver_version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  *count = machine().gpus;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* gpu, int /*device*/) {
  *gpu = {.name = "Emulated GPU"};
  gpu->major = machine().capability / 10;
  gpu->minor = machine().capability % 10;
  gpu->totalGlobalMem =
      machine().reported_bytes > 0 ? machine().reported_bytes : machine().memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* address, int bytes, int /*device*/) {
  std::strncpy(address, "0000:01:00.0", bytes);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  *total_bytes = machine().memory_bytes;
  *free_bytes = machine().memory_bytes - machine().taken_bytes;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*found*/) {
  const std::map<std::string_view, void*> functions = {
      {"cuDeviceGetAttribute", reinterpret_cast<void*>(get_attribute)},
      {"cuMemAddressReserve", reinterpret_cast<void*>(reserve_addresses)},
      {"cuMemCreate", reinterpret_cast<void*>(create_memory)},
      {"cuMemMap", reinterpret_cast<void*>(succeed)},
      {"cuMemRelease", reinterpret_cast<void*>(succeed)},
      {"cuMemSetAccess", reinterpret_cast<void*>(set_access<PROT_READ | PROT_WRITE>)},
      {"cuMemUnmap", reinterpret_cast<void*>(set_access<PROT_NONE>)},
      {"cuMemAddressFree", reinterpret_cast<void*>(munmap)}};
  *function = functions.at(name);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (static_cast<int64_t>(bytes) > machine().memory_bytes - machine().taken_bytes)
    return cudaErrorMemoryAllocation;
  return cudaMallocHost(memory, bytes);
}

cudaError_t cudaFree(void* memory) { return cudaFreeHost(memory); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  open_streams().insert(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  stream->finish(stream->submitted());
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  for (cudaStream_t stream : open_streams()) cudaStreamSynchronize(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  open_streams().erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  stream->queue.emplace_back([=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream->submitted()};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (event->stream != nullptr) event->stream->finish(event->follows);
  return cudaSuccess;
}

/// One millisecond for each piece of work between the two, which must be over.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (end->stream->finished < end->follows) return cudaErrorNotReady;
  *milliseconds = static_cast<float>(end->follows - start->follows);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  stream->queue.emplace_back([recorded = *event]() mutable { cudaEventSynchronize(&recorded); });
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
