// An NVIDIA GPU as a device. All its work is queued on one stream. For one thread only.
#pragma once

#include "device/cuda/runtime.h"
#include "device/cuda/staging_ring.h"
#include "device/device.h"

namespace megalith {

class Cublas;
class Cudnn;

class CudaDevice final : public Device {
 public:
  /// `card` describes the thread's current GPU.
  CudaDevice(const cudaDeviceProp& card, bool fast_attention);
  ~CudaDevice() override;

  std::string description() const override;
  int64_t capacity_bytes() const override { return capacity_bytes_; }
  void upload(const void* from, const Tensor& to) override;
  void download(const Tensor& from, void* to) override;

  cudaStream_t stream() const { return stream_.get(); }
  Cublas& cublas() { return *cublas_; }

  /// Null without cuDNN; description() then says why.
  Cudnn* cudnn() { return cudnn_.get(); }

  /// See DeviceSettings.
  bool allows_fast_attention() const { return fast_attention_; }

 private:
  std::string name_;
  int64_t capacity_bytes_;
  bool fast_attention_;
  Owned<cudaStream_t> stream_;
  StagingRing staging_;
  std::unique_ptr<Cublas> cublas_;
  std::unique_ptr<Cudnn> cudnn_;
  std::string cudnn_state_;
};

}  // namespace megalith
