// The profiler: time by kernel and collective. While a Profile exists, its device reports to it,
// and each span is also an NVTX range. It queues only timing events, and waits for the device only
// in synchronize().
#pragma once

#include <map>
#include <string>
#include <typeinfo>
#include <utility>

#include "device/dry_device.h"
#include "device/stopwatch.h"

namespace megalith {

class Profile {
 public:
  struct Row {
    int64_t calls = 0;
    double seconds = 0;
    double flops = 0;  ///< These two as in KernelCost.
    double bytes = 0;
  };

  /// Keyed by name and form. The form, such as a GEMM's shape, tells a kernel's uses apart.
  using Rows = std::map<std::pair<std::string, std::string>, Row>;

  /// Times the device's queue until it is destroyed. Spans do not nest.
  class [[nodiscard]] Span {
   public:
    Span() = default;
    Span(const std::string& label, Stopwatch& stopwatch, double& total);
    ~Span();

   private:
    Stopwatch::Lap lap_;
    bool has_range_ = false;
  };

  /// Its measurements are added to `rows`.
  Profile(Device& device, Rows& rows);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  Span time(const std::string& name, const std::string& form, const KernelCost& cost);

  template <class Kernel>
  Span time(const Kernel& kernel) {
    kernel.run(counter_);
    std::string form;
    if constexpr (requires { kernel.form(); }) form = kernel.form();
    return time(name_of(typeid(Kernel)), form, counter_.take_cost());
  }

  /// Waits for the device. The rows' seconds are complete only then.
  void synchronize() { stopwatch_->synchronize(); }

 private:
  static std::string name_of(const std::type_info& kernel);

  Device& device_;
  Rows& rows_;
  std::unique_ptr<Stopwatch> stopwatch_;
  DryDevice counter_;
};

}  // namespace megalith
