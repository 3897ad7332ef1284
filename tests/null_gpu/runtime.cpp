// The calls of the CUDA runtime, and through it of the driver, that the program makes.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "../cuda_emulation/common_runtime.h"
#include "counts.h"

namespace megalith::null_gpu {
namespace {

std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

// Kernels register themselves before main(), and memory is freed after it.
struct State {
  std::map<std::string, int64_t> counts;
  std::map<const void*, std::string> kernel_names;
  std::map<const void*, int64_t> launches;
  uintptr_t next_address = uintptr_t{1} << 58;
  std::string rank = variable("OMPI_COMM_WORLD_RANK", "");
};

State& state() {
  static State* the_state = new State;
  return *the_state;
}

/// NULL_GPU_TAKEN_MIB is what the context and other processes hold.
int64_t free_bytes() {
  return model().memory_bytes - (std::stoll(variable("NULL_GPU_TAKEN_MIB", "500")) << 20) -
         state().counts["reserved_bytes"];
}

uintptr_t new_addresses() { return state().next_address += uintptr_t{1} << 40; }

cudaError_t wait() {
  nlohmann::json line = state().counts;
  line["kernels"] = nlohmann::json::object();
  for (const auto& [kernel, launches] : state().launches)
    line["kernels"][state().kernel_names[kernel]] = launches;
  std::ofstream(variable("NULL_GPU_TRACE", "null-gpu.jsonl") + state().rank, std::ios::app)
      << line << '\n';
  return cudaSuccess;
}

cudaError_t launch(const void* kernel, dim3 grid, dim3 block, size_t shared_bytes) {
  count("launches");
  ++state().launches[kernel];
  const unsigned threads = block.x * block.y * block.z;
  const bool fits = grid.x > 0 && grid.y > 0 && grid.z > 0 && threads > 0 && threads <= 1024 &&
                    std::cmp_less_equal(shared_bytes, model().shared_bytes);
  return fits ? cudaSuccess : cudaErrorInvalidConfiguration;
}

template <class Handle>
cudaError_t create(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&state());
  return cudaSuccess;
}

CUresult succeed() { return CUDA_SUCCESS; }

CUresult has_attribute(int* value) {
  *value = 1;
  return CUDA_SUCCESS;
}

CUresult reserve_addresses(CUdeviceptr* start) {
  *start = new_addresses();
  return CUDA_SUCCESS;
}

CUresult create_memory(CUmemGenericAllocationHandle* /*memory*/, size_t bytes) {
  if (bytes % (2 << 20) != 0) return CUDA_ERROR_INVALID_VALUE;
  if (std::cmp_greater(bytes, free_bytes())) return CUDA_ERROR_OUT_OF_MEMORY;
  count("reserved_bytes", static_cast<int64_t>(bytes));
  return CUDA_SUCCESS;
}

}  // namespace

void count(const std::string& what, int64_t amount) { state().counts[what] += amount; }

}  // namespace megalith::null_gpu

using namespace megalith::null_gpu;

// NOLINTBEGIN(readability-*,bugprone-reserved-identifier,bugprone-macro-parentheses): CUDA's names.
#define DO_NOTHING(function, ...) \
  cudaError_t function(__VA_ARGS__) { return cudaSuccess; }

extern "C" {

// What the code that nvcc writes calls.
void** __cudaRegisterFatBinary(void*) { return reinterpret_cast<void**>(&state()); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}
void __cudaInitModule() {}
void __cudaRegisterFunction(void**, const void* kernel, char*, const char* name) {
  state().kernel_names[kernel] = name;
}

static cudaLaunchConfig_t pushed;
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t bytes, cudaStream_t stream) {
  pushed = {grid, block, bytes, stream};
  return 0;
}
DO_NOTHING(__cudaPopCallConfiguration)
cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return cudaSuccess;
}
cudaError_t __cudaLaunchKernel(const void* kernel) {
  return launch(kernel, pushed.gridDim, pushed.blockDim, pushed.dynamicSmemBytes);
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t bytes,
                             cudaStream_t) {
  return launch(kernel, grid, block, bytes);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void**) {
  return launch(kernel, config->gridDim, config->blockDim, config->dynamicSmemBytes);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* found) {
  const std::map<std::string, void*> functions = {
      {"cuDeviceGetAttribute", reinterpret_cast<void*>(has_attribute)},
      {"cuMemAddressReserve", reinterpret_cast<void*>(reserve_addresses)},
      {"cuMemCreate", reinterpret_cast<void*>(create_memory)}};
  *function = functions.contains(name) ? functions.at(name) : reinterpret_cast<void*>(succeed);
  if (found != nullptr) *found = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

/// cuDNN's front end asks before each call.
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t*) {
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* gpu, int) {
  *gpu = {};
  std::strncpy(gpu->name, model().name, sizeof gpu->name - 1);
  gpu->major = model().capability / 10;
  gpu->multiProcessorCount = model().multiprocessors;
  gpu->sharedMemPerBlockOptin = model().shared_bytes;
  gpu->totalGlobalMem = model().memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const std::map<cudaDeviceAttr, int> values = {
      {cudaDevAttrComputeCapabilityMajor, model().capability / 10},
      {cudaDevAttrComputeCapabilityMinor, 0},
      {cudaDevAttrMultiProcessorCount, model().multiprocessors},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, model().shared_bytes}};
  *value = values.at(attribute);
  return cudaSuccess;
}

/// Every rank has a GPU of its own.
cudaError_t cudaDeviceGetPCIBusId(char* address, int bytes, int) {
  std::strncpy(address, state().rank.c_str(), bytes);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = free_bytes();
  *total = model().memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  count("reserved_bytes", static_cast<int64_t>(bytes));
  *memory = std::bit_cast<void*>(new_addresses());
  return cudaSuccess;
}

/// The few numbers that a step reads are all 1, so that it counts as finite.
cudaError_t cudaMemcpyAsync(void* to, const void*, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  if (kind == cudaMemcpyDeviceToHost) std::fill_n(static_cast<double*>(to), bytes / 8, 1.0);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t) { return wait(); }
cudaError_t cudaDeviceSynchronize() { return wait(); }
const char* cudaGetErrorString(cudaError_t) { return "an error of the null GPU"; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return create(event); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return create(stream); }

DO_NOTHING(cudaDriverGetVersion, int*)
DO_NOTHING(cudaEventDestroy, cudaEvent_t)
DO_NOTHING(cudaEventElapsedTime, float*, cudaEvent_t, cudaEvent_t)
DO_NOTHING(cudaEventRecord, cudaEvent_t, cudaStream_t)
DO_NOTHING(cudaEventSynchronize, cudaEvent_t)
DO_NOTHING(cudaFree, void*)
DO_NOTHING(cudaFuncSetAttribute, const void*, cudaFuncAttribute, int)
DO_NOTHING(cudaMemsetAsync, void*, int, size_t, cudaStream_t)
DO_NOTHING(cudaPeekAtLastError)
DO_NOTHING(cudaStreamDestroy, cudaStream_t)
DO_NOTHING(cudaStreamWaitEvent, cudaStream_t, cudaEvent_t, unsigned)
}
// NOLINTEND(readability-*,bugprone-reserved-identifier,bugprone-macro-parentheses)
