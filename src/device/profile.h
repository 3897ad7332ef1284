// Where a device's time goes, by kernel and collective. While a profile lives, its device reports
// to it, and each span is an NVTX range too. It queues no work but timing events, and waits for the
// device only in settle().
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
    double flops = 0;  ///< These two as in Work.
    double bytes = 0;
  };

  /// By name, and then by form: what tells a kernel's uses apart, if anything does.
  using Rows = std::map<std::pair<std::string, std::string>, Row>;

  /// Times the device's queue until its destruction. Spans do not lie inside each other.
  class [[nodiscard]] Span {
   public:
    Span() = default;
    Span(const std::string& label, Stopwatch& stopwatch, double& total);
    ~Span();

   private:
    Stopwatch::Lap lap_;
    bool has_range_ = false;
  };

  /// It adds to `rows`.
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
