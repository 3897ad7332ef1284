#include "device/stopwatch.h"

#include <chrono>
#include <vector>

#include "device/cuda/backend.h"

namespace megalith {
namespace {

/// For a device whose work is done by the time that a launch returns.
class HostStopwatch final : public Stopwatch {
 public:
  void synchronize() override {}

 private:
  using Clock = std::chrono::steady_clock;

  struct Running {
    double* total;
    Clock::time_point start;
  };

  void mark_start(double& total) override { running_.push_back({&total, Clock::now()}); }

  void mark_end() noexcept override {
    const auto [total, start] = running_.back();
    *total += std::chrono::duration<double>(Clock::now() - start).count();
    running_.pop_back();
  }

  std::vector<Running> running_;
};

}  // namespace

std::unique_ptr<Stopwatch> make_stopwatch(Device& device) {
  if constexpr (kCudaIsBuilt) {
    if (device.kind() == DeviceKind::kCuda && device.as_dry() == nullptr)
      return make_gpu_stopwatch(device);
  }
  return std::make_unique<HostStopwatch>();
}

}  // namespace megalith
