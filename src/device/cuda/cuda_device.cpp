#include "device/cuda/cuda_device.h"

#include <utility>

#include "base/error.h"
#include "device/cuda/cublas.h"
#include "device/cuda/cudnn.h"

namespace megalith {

CudaDevice& as_cuda(Device& device) { return static_cast<CudaDevice&>(device); }

CudaDevice::CudaDevice(const cudaDeviceProp& properties, const DeviceSettings& settings)
    : Device(DeviceKind::kCuda, gpu_arenas([this] { return memory().reserved; })),
      name_(properties.name),
      hardware_{.kind = DeviceKind::kCuda,
                .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
                .capability = 10 * properties.major + properties.minor,
                .fast_attention = settings.fast_attention,
                .portable_dropout = settings.portable_dropout},
      staging_(stream()),
      cublas_(open_cublas(*this, name_)) {
  OpenedCudnn opened = settings.uses_cudnn ? open_cudnn(stream(), hardware_.capability)
                                           : OpenedCudnn{.state = "cuDNN is turned off"};
  cudnn_ = std::move(opened.cudnn);
  cudnn_state_ = (cudnn_ ? "" : "slower attention, as ") + opened.state;
  hardware_.cudnn_version = opened.version;
  hardware_.occupied_bytes = hardware_.memory_bytes - gpu_memory().free_bytes;
}

// Queued work still uses the staging ring and the libraries' plans.
CudaDevice::~CudaDevice() { cudaStreamSynchronize(stream()); }

GemmTuner* CudaDevice::gemm_tuner() { return &cublas_->tuner(); }

std::string CudaDevice::description() const {
  return fmt::format("cuda ({}, {} GiB, {})", name_, capacity_bytes() / kGiB, cudnn_state_);
}

void CudaDevice::note_attention_fallback(const std::string& reason) {
  // The description has already said so if there is no cuDNN at all.
  if (cudnn_ && !std::exchange(has_noted_fallback_, true))
    note("note: attention runs on a slower kernel than cuDNN's: {}", reason);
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
