// --profile: times a range of steps by kernel and collective, and reports the result.
#pragma once

#include <functional>
#include <string>

#include "device/profile.h"
#include "monitor/monitor_settings.h"

namespace megalith {

class Profiler {
 public:
  explicit Profiler(Device& device) : device_(device) {}

  /// Nothing is timed until this is called.
  void configure(const ProfileSettings& settings) { settings_ = settings; }

  /// Calls `update`, which must end by synchronising the device, and times it if it is in the
  /// range.
  void run(const std::function<void()>& update);

  bool has_report_left() const { return settings_.is_on && !has_reported_; }

  /// Whether the range has ended, and is still to be reported.
  bool is_due() const { return has_report_left() && updates_ >= settings_.last; }

  /// Writes --profile-file, if given, and returns the table.
  std::string report();

 private:
  Device& device_;
  ProfileSettings settings_;
  Profile::Rows rows_;
  int64_t updates_ = 0;
  int64_t timed_updates_ = 0;
  double timed_seconds_ = 0;
  bool has_reported_ = false;
};

}  // namespace megalith
