// An NVIDIA GPU as a device.
#pragma once

#include "device/cuda/cuda_queue.h"
#include "device/gpu/gpu_device.h"
#include "device/open.h"

namespace megalith {

class Cublas;
class Cudnn;

class CudaDevice final : public GpuDevice {
 public:
  /// `properties` are those of the thread's current GPU.
  CudaDevice(const cudaDeviceProp& properties, const DeviceSettings& settings);
  ~CudaDevice() override;

  std::string description() const override;
  std::string pci_address() const override;
  void make_current() override;
  bool has_fp8() const override { return hardware_.capability >= kAda; }
  GemmTuner* gemm_tuner() override;

  cudaStream_t stream() const { return static_cast<CudaQueue&>(queue()).stream(); }
  Cublas& cublas() { return *cublas_; }

  /// The multiprocessors that the next GEMM should plan for; 0 for all.
  int gemm_multiprocessors() const { return overlaps_collectives() ? beside_collectives_ : 0; }

  /// Null without cuDNN; description() then says why.
  Cudnn* cudnn() { return cudnn_.get(); }

 private:
  int number_ = current_gpu();
  std::string name_;
  int beside_collectives_;
  std::unique_ptr<Cublas> cublas_;
  std::unique_ptr<Cudnn> cudnn_;
  std::string cudnn_state_;
};

inline CudaDevice& as_cuda(Device& device) { return static_cast<CudaDevice&>(device); }

}  // namespace megalith
