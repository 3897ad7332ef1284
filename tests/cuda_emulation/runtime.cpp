// The calls of the CUDA runtime that the engine makes. Device memory is host memory.
#include <cstdlib>
#include <cstring>
#include <set>
#include <utility>

#include "machine.h"

struct CUevent_st {  // NOLINT(readability-identifier-naming): CUDA's name.
  cudaStream_t stream = nullptr;
  size_t follows = 0;
};

struct CUgraph_st {  // NOLINT(readability-identifier-naming): CUDA's name.
  std::vector<std::function<void()>> nodes;
};

struct CUgraphExec_st : CUgraph_st {};  // NOLINT(readability-identifier-naming): CUDA's name.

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

/// Only kernels may be captured. Many callers cannot report a status, so this ends the program.
void require_no_capture(cudaStream_t stream) {
  if (stream->capture_start) std::abort();
}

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
  *count = machine().cards;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int /*device*/) {
  *card = {.name = "Emulated GPU"};
  card->major = machine().capability / 10;
  card->minor = machine().capability % 10;
  card->totalGlobalMem = machine().memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int /*device*/) { return cudaSuccess; }

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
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

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  *memory = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (static_cast<int64_t>(bytes) > machine().memory_bytes - machine().taken_bytes)
    return cudaErrorMemoryAllocation;
  return cudaMallocHost(memory, bytes);
}

cudaError_t cudaFreeHost(void* memory) {
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) { return cudaFreeHost(memory); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  open_streams().insert(*stream);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* /*lowest*/, int* highest) {
  *highest = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  require_no_capture(stream);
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
  require_no_capture(stream);
  stream->queue.emplace_back([=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  require_no_capture(stream);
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
  require_no_capture(stream);
  stream->queue.emplace_back([recorded = *event]() mutable { cudaEventSynchronize(&recorded); });
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  require_no_capture(stream);
  stream->capture_start = stream->submitted();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::optional<size_t> start = std::exchange(stream->capture_start, {});
  if (!start) return cudaErrorIllegalState;
  const auto first = stream->queue.begin() + static_cast<ptrdiff_t>(*start - stream->finished);
  *graph = new CUgraph_st{{first, stream->queue.end()}};
  stream->queue.erase(first, stream->queue.end());
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *made = new CUgraphExec_st{*graph};
  ++machine().graphs_made;
  return cudaSuccess;
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t kept, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo* /*why*/) {
  if (!machine().updates_graphs || kept->nodes.size() != graph->nodes.size())
    return cudaErrorGraphExecUpdateFailure;
  kept->nodes = graph->nodes;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  require_no_capture(stream);
  if (!machine().launches_graphs) return cudaErrorLaunchFailure;
  stream->queue.insert(stream->queue.end(), graph->nodes.begin(), graph->nodes.end());
  ++machine().graphs_launched;
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete graph;
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
