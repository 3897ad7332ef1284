// The real cuDNN without a device. Its handle becomes a description of the GPU, with which it runs
// its heuristics and compiles its kernels. NULL_GPU_CUDNN may name the folder of another version.
#include <cudnn.h>
#include <dlfcn.h>

#include <nlohmann/json.hpp>

#include "counts.h"

using namespace megalith::null_gpu;

namespace {

void* real_function(const char* name) {
  const char* other = std::getenv("NULL_GPU_CUDNN");
  static void* library = dlopen(
      (std::string(other != nullptr ? other : CUDNN_FOLDER) + "/libcudnn_graph.so.9").c_str(),
      RTLD_NOW);
  return dlsym(library, name);
}

#define REAL(function) reinterpret_cast<decltype(&(function))>(real_function(#function))

/// In the form in which cuDNN writes its device properties.
std::string properties() {
  const Model& gpu = model();
  return nlohmann::json{{"deviceName", gpu.name},
                        {"deviceVer", 10 * gpu.capability},
                        {"driverVer", CUDART_VERSION},
                        {"multiProcessorCount", gpu.multiprocessors},
                        {"maxSharedMemoryPerBlockOptin", gpu.shared_bytes},
                        {"l2CacheSize", gpu.cache_bytes},
                        {"totalGlobalMem", gpu.memory_bytes},
                        {"smClockRateKHz", gpu.capability == 90 ? 1980000 : 1410000},
                        {"memClockRateKHz", gpu.capability == 90 ? 2619000 : 1593000},
                        {"memoryBusWidth", 5120},
                        {"oversizedSharedMemoryPerBlock", 0},
                        {"maxGridSize", {INT32_MAX, 65535, 65535}},
                        {"maxBlockSize", {1024, 1024, 64}},
                        {"maxThreadsPerBlock", 1024},
                        {"maxThreadsPerSM", 2048},
                        {"maxCtasPerSM", 32},
                        {"warpSize", 32},
                        {"regsPerBlock", 65536},
                        {"maxRegistersPerSM", 65536},
                        {"maxSharedMemoryPerBlock", 49152},
                        {"reservedSharedMemoryPerBlock", 1024},
                        {"supportCoopLaunch", 1},
                        {"cudaDeviceId", 0},
                        {"pciDeviceId", 0},
                        {"isTccDriver", 0}}
      .dump();
}

cudnnBackendDescriptor_t the_gpu = nullptr;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuDNN's are not in our style.

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  const std::string json = properties();
  cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &the_gpu);
  cudnnBackendSetAttribute(the_gpu, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                           std::ssize(json) + 1, json.c_str());
  *handle = static_cast<cudnnHandle_t>(the_gpu);
  return cudnnBackendFinalize(the_gpu);
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t) { return CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnGetStream(cudnnHandle_t, cudaStream_t* stream) {
  *stream = nullptr;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t, cudnnBackendDescriptor_t,
                                  cudnnBackendDescriptor_t) {
  count("cudnn_calls");
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t size,
                                       const void* value) {
  const auto set = REAL(cudnnBackendSetAttribute);
  const auto give_the_gpu = [&](cudnnBackendAttributeName_t as) {
    set(descriptor, as, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<const void*>(&the_gpu));
  };
  if (type == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH) give_the_gpu(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
  if (name == CUDNN_ATTR_ENGINE_OPERATION_GRAPH) give_the_gpu(CUDNN_ATTR_ENGINE_DEVICEPROP);
  if (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG) count("cudnn_plans");
  return set(descriptor, name, type, size, value);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t* size, void* value) {
  return REAL(cudnnBackendGetAttribute)(descriptor, name, type, room, size, value);
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  return REAL(cudnnBackendCreateDescriptor)(type, descriptor);
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return REAL(cudnnBackendDestroyDescriptor)(descriptor);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return REAL(cudnnBackendFinalize)(descriptor);
}

size_t cudnnGetVersion() { return REAL(cudnnGetVersion)(); }
const char* cudnnGetErrorString(cudnnStatus_t status) { return REAL(cudnnGetErrorString)(status); }
void cudnnGetLastErrorString(char* text, size_t room) { REAL(cudnnGetLastErrorString)(text, room); }

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
