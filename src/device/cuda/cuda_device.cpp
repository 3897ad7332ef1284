#include "device/cuda/cuda_device.h"

#include "base/error.h"
#include "base/integers.h"
#include "device/cuda/cublas.h"
#include "device/cuda/cudnn.h"

namespace megalith {
namespace {

constexpr int64_t kCardChunkBytes = 512 * kMiB;

std::shared_ptr<std::byte> reserve_on_gpu(int64_t bytes) {
  void* start = nullptr;
  const cudaError_t status = cudaMalloc(&start, bytes);
  if (status == cudaErrorMemoryAllocation) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    cudaMemGetInfo(&free_bytes, &total_bytes);
    fail(
        "out of GPU memory: another {} MiB are needed, and {} of the card's {} MiB are free; try a "
        "smaller --micro-batch-size, --recompute-granularity full or --bf16",
        divide_up(bytes, kMiB), free_bytes / kMiB, total_bytes / kMiB);
  }
  check_cuda(status, "allocate memory");
  return {static_cast<std::byte*>(start), cudaFree};
}

}  // namespace

CudaDevice::CudaDevice(const cudaDeviceProp& card, bool fast_attention)
    : Device(DeviceKind::kCuda, reserve_on_gpu, kCardChunkBytes),
      name_(card.name),
      capacity_bytes_(static_cast<int64_t>(card.totalGlobalMem)),
      fast_attention_(fast_attention),
      stream_(create_stream()),
      staging_(stream()),
      cublas_(open_cublas(stream())) {
  OpenedCudnn opened = open_cudnn(stream(), !fast_attention);
  cudnn_ = std::move(opened.cudnn);
  cudnn_state_ = (cudnn_ ? "" : "slower attention, as ") + opened.state;
}

// Queued work still uses the staging ring and the libraries' plans.
CudaDevice::~CudaDevice() { cudaStreamSynchronize(stream()); }

std::string CudaDevice::description() const {
  return fmt::format("cuda ({}, {} GiB, {})", name_, capacity_bytes_ / kGiB, cudnn_state_);
}

void CudaDevice::upload(const void* from, const Tensor& to) {
  expect(to.is_contiguous(), "uploads go to contiguous tensors");
  staging_.upload(static_cast<const std::byte*>(from), to.data<std::byte>(), to.bytes());
}

void CudaDevice::download(const Tensor& from, void* to) {
  expect(from.is_contiguous(), "downloads come from contiguous tensors");
  if (from.size() > 0) {
    check_cuda(cudaMemcpyAsync(to, from.data(), from.bytes(), cudaMemcpyDeviceToHost, stream()),
               "copy from the GPU");
  }
  check_cuda(cudaStreamSynchronize(stream()), "finish earlier work");
}

}  // namespace megalith
