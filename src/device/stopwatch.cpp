#include "device/stopwatch.h"

#include <chrono>
#include <vector>

#include "device/gpu/gpu_device.h"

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
  if (device.is_gpu() && device.as_dry() == nullptr) return as_gpu(device).make_stopwatch();
  return std::make_unique<HostStopwatch>();
}

}  // namespace megalith
