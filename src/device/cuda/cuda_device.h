// An NVIDIA GPU as a device. All its work is queued on one stream. Not thread-safe.
#pragma once

#include <functional>

#include "device/cuda/staging_ring.h"
#include "device/device.h"
#include "device/open.h"

namespace megalith {

class Cublas;
class Cudnn;

class CudaDevice final : public Device {
 public:
  /// `properties` are those of the thread's current GPU.
  CudaDevice(const cudaDeviceProp& properties, const DeviceSettings& settings);
  ~CudaDevice() override;

  std::string description() const override;
  int64_t capacity_bytes() const override { return hardware_.memory_bytes; }
  Hardware hardware() const override { return hardware_; }
  bool has_fp8() const override { return hardware_.capability >= kAda; }
  void upload(const void* from, const Tensor& to) override;
  void download(const Tensor& from, void* to) override;

  GemmTuner* gemm_tuner() override;

  cudaStream_t stream() const { return stream_.get(); }
  Cublas& cublas() { return *cublas_; }

  /// Null without cuDNN; description() then says why.
  Cudnn* cudnn() { return cudnn_.get(); }

  void note_attention_fallback(const std::string& reason) override;

 private:
  std::string name_;
  Hardware hardware_;
  Owned<cudaStream_t> stream_ = create_stream();
  StagingRing staging_;
  std::unique_ptr<Cublas> cublas_;
  std::unique_ptr<Cudnn> cudnn_;
  std::string cudnn_state_;
  bool has_noted_fallback_ = false;
};

struct GpuMemory {
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
};

/// Of this thread's GPU.
GpuMemory gpu_memory();

/// The arenas of this thread's GPU. Each is one range of virtual addresses that grows without
/// moving, so a dry run predicts the reserved memory to the byte. `held` returns what both have
/// reserved, for the out-of-memory message.
Arenas gpu_arenas(const std::function<int64_t()>& held);

}  // namespace megalith
