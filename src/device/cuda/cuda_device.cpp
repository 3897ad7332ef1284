#include "device/cuda/cuda_device.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "device/cuda/cublas.h"
#include "device/cuda/cudnn.h"
#include "device/cuda/memory.h"

namespace megalith {
namespace {

/// The multiprocessors that NCCL may occupy while it gathers weights or reduces gradients.
constexpr int64_t kUsualSmMargin = 16;

/// A margin never takes more than half of a small GPU.
int multiprocessors_beside_collectives(int64_t all, int64_t margin) {
  return margin == 0 ? 0 : static_cast<int>(all - std::min(margin, all / 2));
}

}  // namespace

CudaDevice::CudaDevice(const cudaDeviceProp& properties, const DeviceSettings& settings)
    : GpuDevice({.kind = DeviceKind::kCuda,
                 .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
                 .capability = 10 * properties.major + properties.minor,
                 .fast_attention = settings.fast_attention,
                 .portable_dropout = settings.portable_dropout},
                gpu_arenas([this] { return memory().reserved; }), std::make_unique<CudaQueue>()),
      name_(properties.name),
      beside_collectives_(multiprocessors_beside_collectives(
          properties.multiProcessorCount, settings.sm_margin.value_or(kUsualSmMargin))),
      cublas_(open_cublas(*this, name_)) {
  OpenedCudnn opened = settings.uses_attention_library
                           ? open_cudnn(stream(), hardware_.capability)
                           : OpenedCudnn{.state = "cuDNN is turned off"};
  cudnn_ = std::move(opened.cudnn);
  cudnn_state_ = (cudnn_ ? "" : "slower attention, as ") + opened.state;
  notes_fallback_ = cudnn_ != nullptr;  // Otherwise the description has said it already.
  hardware_.cudnn_version = opened.version;
  hardware_.occupied_bytes = hardware_.memory_bytes - gpu_memory().free_bytes;
}

// Queued work still uses the staging ring and the libraries' plans.
CudaDevice::~CudaDevice() { queue().drain(); }

void CudaDevice::make_current() { check_cuda(cudaSetDevice(number_), "select the GPU"); }

GemmTuner* CudaDevice::gemm_tuner() { return &cublas_->tuner(); }

std::string CudaDevice::description() const {
  return fmt::format("cuda ({}, {} GiB, {})", name_, capacity_bytes() / kGiB, cudnn_state_);
}

std::string CudaDevice::pci_address() const {
  std::array<char, 32> address{};
  check_cuda(cudaDeviceGetPCIBusId(address.data(), address.size(), number_),
             "get the GPU's PCI address");
  return address.data();
}

}  // namespace megalith
