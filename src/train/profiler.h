// --profile: times some of a job's updates by kernel and collective, and reports on them.
#pragma once

#include <functional>
#include <string>

#include "device/profile.h"
#include "monitor/monitor_settings.h"

namespace megalith {

class Profiler {
 public:
  explicit Profiler(Device& device) : device_(device) {}

  /// Until then it times nothing.
  void follow(const ProfileSettings& settings) { settings_ = settings; }

  /// Calls `update`, which must end by waiting for the device, and times it if it is asked for.
  void run(const std::function<void()>& update);

  /// Whether there is a report that has not been made: once the last update that is asked for has
  /// run, or as the job ends.
  bool is_due(bool job_ends) const;

  /// Writes the file, if there is to be one, and returns the table.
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
