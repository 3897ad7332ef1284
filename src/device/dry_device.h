// Stands in for a CPU or a GPU, in any build and on any machine. It hands out addresses that are
// never touched, and counts what the kernels would do instead of running them.
#pragma once

#include <utility>

#include "device/device.h"

namespace megalith {

struct Work {
  double launches = 0;
  double flops = 0;  ///< Of matrix products and attention, without the scores that are masked.
  double bytes = 0;  ///< Read and written, each operand once.
};

/// The device that is imitated.
struct Hardware {
  DeviceKind kind = DeviceKind::kCpu;
  int threads = 1;
  int64_t memory_bytes = 0;     ///< Some workspaces grow with it. It limits nothing.
  bool fast_attention = false;  ///< See DeviceSettings.
};

class DryDevice final : public Device {
 public:
  explicit DryDevice(const Hardware& hardware);

  DryDevice* as_dry() override { return this; }
  std::string description() const override;
  int64_t capacity_bytes() const override { return INT64_MAX; }
  void upload(const void* /*from*/, const Tensor& /*to*/) override {}

  /// Gives zeros.
  void download(const Tensor& from, void* to) override;

  const Hardware& hardware() const { return hardware_; }

  void count_launch(double bytes, double flops = 0);

  /// Since the start, or since it was last taken.
  const Work& work() const { return work_; }
  Work take_work() { return std::exchange(work_, {}); }

 private:
  Hardware hardware_;
  Work work_;
};

}  // namespace megalith
