#include "device/cuda/cuda_device.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/integers.h"
#include "device/cuda/cublas.h"
#include "device/cuda/cudnn.h"

namespace megalith {
namespace {

/// compute-sanitizer knows the bounds of what cudaMalloc gives, but not of the tensors in a chunk.
int64_t gpu_chunk_bytes() { return text_in("MEGALITH_SEPARATE_TENSORS").empty() ? 512 * kMiB : 0; }

/// The compute capability, times ten, that brought FP8.
constexpr int kAda = 89;

/// More than CUDA and its libraries take for one process, beside the arena.
constexpr int64_t kMostOverheadBytes = 3 * kGiB;

[[noreturn]] void fail_for_memory(int64_t wanted, int64_t held) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  cudaMemGetInfo(&free_bytes, &total_bytes);
  const int64_t elsewhere = static_cast<int64_t>(total_bytes - free_bytes) - held;
  const std::string advice =
      elsewhere > kMostOverheadBytes
          ? fmt::format(
                "something else holds {} MiB, so see with nvidia-smi whether another job or rank "
                "is on this card",
                elsewhere / kMiB)
          : "try a smaller --micro-batch-size, --recompute-granularity full, --bf16, "
            "--bf16-optimizer-state or --offload-optimizer cpu; megalith plan --device cuda sizes "
            "a job without running it";
  fail(
      "out of GPU memory: this rank holds {} MiB, another {} MiB are needed, and {} of the card's "
      "{} MiB are free; {}",
      held / kMiB, divide_up(wanted, kMiB), free_bytes / kMiB, total_bytes / kMiB, advice);
}

std::shared_ptr<std::byte> reserve_on_gpu(int64_t bytes, int64_t held,
                                          const std::shared_ptr<WorkQueue>& queue) {
  void* start = nullptr;
  const cudaError_t status = cudaMalloc(&start, bytes);
  if (status == cudaErrorMemoryAllocation) fail_for_memory(bytes, held);
  check_cuda(status, "allocate memory");
  return {static_cast<std::byte*>(start), [queue](std::byte* memory) {
            // Queued work may still use it.
            cudaStreamSynchronize(queue->stream());
            cudaDeviceSynchronize();
            cudaFree(memory);
          }};
}

}  // namespace

CudaDevice::CudaDevice(const cudaDeviceProp& card, const DeviceSettings& settings)
    : Device(
          DeviceKind::kCuda,
          [this](int64_t bytes) { return reserve_on_gpu(bytes, memory().reserved, queue_); },
          gpu_chunk_bytes()),
      name_(card.name),
      capacity_bytes_(static_cast<int64_t>(card.totalGlobalMem)),
      has_fp8_(10 * card.major + card.minor >= kAda),
      fast_attention_(settings.fast_attention),
      queue_(std::make_shared<WorkQueue>(settings.uses_graphs)),
      staging_(*queue_),
      cublas_(open_cublas(*this, name_)) {
  OpenedCudnn opened = settings.uses_cudnn ? open_cudnn(queue_->stream(), !fast_attention_)
                                           : OpenedCudnn{.state = "cuDNN is turned off"};
  cudnn_ = std::move(opened.cudnn);
  cudnn_state_ = (cudnn_ ? "" : "slower attention, as ") + opened.state;
}

// Queued work still uses the staging ring and the libraries' plans.
CudaDevice::~CudaDevice() { cudaStreamSynchronize(queue_->stream()); }

GemmTuner* CudaDevice::gemm_tuner() { return &cublas_->tuner(); }

Cudnn* CudaDevice::cudnn() {
  if (cudnn_) queue_->stream();
  return cudnn_.get();
}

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
    check_cuda(
        cudaMemcpyAsync(to, from.data(), from.bytes(), cudaMemcpyDeviceToHost, queue_->stream()),
        "copy from the GPU");
  }
  queue_->finish();
}

}  // namespace megalith
