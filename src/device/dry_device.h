// Stands in for a CPU or a GPU, in any build and on any machine. It hands out addresses that are
// never touched, and counts what the kernels would do instead of running them.
#pragma once

#include <utility>

#include "device/device.h"

namespace megalith {

struct KernelCost {
  double launches = 0;
  double flops = 0;  ///< Of matrix products and attention, without the scores that are masked.
  double bytes = 0;  ///< Read and written, each operand once.
};

class DryDevice final : public Device {
 public:
  /// With `has_ragged_batches`, each micro-batch stands for all whose sequences are no longer.
  explicit DryDevice(const Hardware& hardware, bool has_ragged_batches = false);

  DryDevice* as_dry() override { return this; }
  std::string description() const override;
  int64_t capacity_bytes() const override { return INT64_MAX; }
  void upload(const void* /*from*/, const Tensor& /*to*/) override {}

  /// Gives zeros.
  void download(const Tensor& from, void* to) override;

  /// The one that it imitates. Its memory limits nothing here.
  Hardware hardware() const override { return hardware_; }
  bool has_ragged_batches() const { return has_ragged_batches_; }

  /// Why a GPU would do some attention without cuDNN; empty if it would not.
  std::string& attention_fallback() { return attention_fallback_; }

  void count_launch(double bytes, double flops = 0);

  /// Since the start, or since it was last taken.
  const KernelCost& cost() const { return cost_; }
  KernelCost take_cost() { return std::exchange(cost_, {}); }

 private:
  Hardware hardware_;
  bool has_ragged_batches_;
  std::string attention_fallback_;
  KernelCost cost_;
};

}  // namespace megalith
