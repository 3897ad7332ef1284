// The device for dry runs, like PyTorch's meta device. It imitates a CPU or a GPU on any machine:
// it allocates addresses that are never touched, and counts the cost of kernels instead of running
// them.
#pragma once

#include <utility>

#include "device/device.h"

namespace megalith {

struct KernelCost {
  double launches = 0;
  double flops = 0;  ///< Of GEMMs and attention, not counting masked scores.
  double bytes = 0;  ///< Read and written, each operand once.
};

class DryDevice final : public Device {
 public:
  /// With `has_ragged_batches`, a micro-batch also stands for every one with shorter sequences.
  explicit DryDevice(const Hardware& hardware, bool has_ragged_batches = false);

  DryDevice* as_dry() override { return this; }
  std::string description() const override;
  int64_t capacity_bytes() const override { return INT64_MAX; }
  void upload(const void* /*from*/, const Tensor& /*to*/) override {}

  /// Gives zeros.
  void download(const Tensor& from, void* to) override;

  /// The imitated hardware. Its memory size is not enforced.
  Hardware hardware() const override { return hardware_; }
  bool has_ragged_batches() const { return has_ragged_batches_; }

  /// Why a GPU would run some attention without its library; empty if all of it uses that.
  std::string& attention_fallback() { return attention_fallback_; }

  void count_launch(double bytes, double flops = 0);

  /// Accumulated since construction or the last take_cost().
  const KernelCost& cost() const { return cost_; }
  KernelCost take_cost() { return std::exchange(cost_, {}); }

 private:
  Hardware hardware_;
  bool has_ragged_batches_;
  std::string attention_fallback_;
  KernelCost cost_;
};

}  // namespace megalith
