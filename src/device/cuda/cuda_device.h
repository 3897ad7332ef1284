// An NVIDIA GPU as a device. All its work is queued on one stream. For one thread only.
#pragma once

#include "device/cuda/staging_ring.h"
#include "device/cuda/work_queue.h"
#include "device/open.h"

namespace megalith {

class Cublas;
class Cudnn;

class CudaDevice final : public Device {
 public:
  /// `card` describes the thread's current GPU.
  CudaDevice(const cudaDeviceProp& card, const DeviceSettings& settings);
  ~CudaDevice() override;

  std::string description() const override;
  int64_t capacity_bytes() const override { return capacity_bytes_; }
  bool has_fp8() const override { return has_fp8_; }
  void upload(const void* from, const Tensor& to) override;
  void download(const Tensor& from, void* to) override;

  GemmTuner* gemm_tuner() override;

  WorkQueue& queue() { return *queue_; }

  /// For one launch. A kernel that is being profiled runs by itself.
  cudaStream_t stream_for(const void* kernel) {
    return profile() != nullptr ? queue_->stream() : queue_->stream_for(kernel);
  }

  Cublas& cublas() { return *cublas_; }

  /// Null without cuDNN; description() then says why. Do not keep it: its work stays out of graphs,
  /// because it may compile a kernel on the way.
  Cudnn* cudnn();

  /// See DeviceSettings.
  bool allows_fast_attention() const { return fast_attention_; }

 private:
  std::string name_;
  int64_t capacity_bytes_;
  bool has_fp8_;
  bool fast_attention_;
  std::shared_ptr<WorkQueue> queue_;  // The arena's chunks outlive this class.
  StagingRing staging_;
  std::unique_ptr<Cublas> cublas_;
  std::unique_ptr<Cudnn> cudnn_;
  std::string cudnn_state_;
};

}  // namespace megalith
