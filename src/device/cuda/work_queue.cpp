#include "device/cuda/work_queue.h"

#include <utility>

namespace megalith {
namespace {

/// An idle card waits for so many launches of the host.
constexpr int kMostKernelsInGraph = 48;
constexpr size_t kMostGraphs = 1024;
constexpr const char* kRunningAGraph = "run a graph (try without --cuda-graphs)";

}  // namespace

cudaStream_t WorkQueue::stream() noexcept {
  if (std::exchange(captured_, 0) > 0) failure_ = launch_captured();
  return stream_.get();
}

cudaStream_t WorkQueue::stream_for(const void* kernel) {
  if (!uses_graphs_) return stream_.get();
  if (captured_ == kMostKernelsInGraph) stream();
  check_cuda(failure_, kRunningAGraph);
  if (captured_ == 0) {
    // In the other modes the arena could not grow meanwhile.
    check_cuda(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeRelaxed), kRunningAGraph);
    signature_ = 0;
  }
  ++captured_;
  signature_ = (signature_ ^ reinterpret_cast<uintptr_t>(kernel)) * 0x9e3779b97f4a7c15 + 1;
  return stream_.get();
}

void WorkQueue::finish() {
  check_cuda(cudaStreamSynchronize(stream()), "finish earlier work");
  check_cuda(failure_, kRunningAGraph);
}

// Updating or destroying a graph does not disturb its launches so far.
cudaError_t WorkQueue::launch_captured() {
  cudaGraph_t captured = nullptr;
  if (const cudaError_t status = cudaStreamEndCapture(stream_.get(), &captured)) return status;
  const Owned<cudaGraph_t> graph(captured, cudaGraphDestroy);
  if (graphs_.size() == kMostGraphs) graphs_.clear();
  auto& kept = graphs_.try_emplace(signature_, nullptr, cudaGraphExecDestroy).first->second;
  cudaGraphExecUpdateResultInfo why{};
  if (!kept || cudaGraphExecUpdate(kept.get(), captured, &why) != cudaSuccess) {
    cudaGetLastError();  // Or a library would take a refused update for a failure of its own.
    cudaGraphExec_t made = nullptr;
    if (const cudaError_t status = cudaGraphInstantiate(&made, captured, 0)) return status;
    kept.reset(made);
  }
  return cudaGraphLaunch(kept.get(), stream_.get());
}

}  // namespace megalith
