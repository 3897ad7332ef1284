// Which of a library's algorithms each form of matrix product takes: the first that it offers,
// unless a trial has found a faster one. Trials only measure. No result depends on a time until
// follow() is given their choices, which the caller can therefore share and record first.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "device/stopwatch.h"

namespace megalith {

/// By form: a place in the library's list of algorithms.
using GemmChoices = std::map<std::string, int64_t>;

class GemmTuner {
 public:
  GemmTuner(Device& device, std::string library) : device_(device), library_(std::move(library)) {}

  /// The card and the library's version, on which its lists depend.
  const std::string& library() const { return library_; }

  void set_choices(GemmChoices choices) { choices_ = std::move(choices); }
  int64_t choice(const std::string& form) const;

  /// Between these two, the first product of each form is tried in several ways. The second waits
  /// for the device.
  void start_trials() { stopwatch_ = make_stopwatch(device_); }
  GemmChoices finish_trials();

  bool wants_trial(const std::string& form) const { return stopwatch_ && !seconds_.contains(form); }

  /// Queues `multiply(algorithm)` a few times for each.
  void benchmark(const std::string& form, int64_t algorithms,
                 const std::function<void(int64_t)>& multiply);

 private:
  Device& device_;
  std::string library_;
  GemmChoices choices_;
  std::unique_ptr<Stopwatch> stopwatch_;
  std::map<std::string, std::vector<double>> seconds_;
};

}  // namespace megalith
