// GEMM autotuning. Each form of GEMM uses the library's first algorithm, unless a trial has found a
// faster one. Trials only measure: no result depends on a timing until set_choices() is called, so
// the caller can first share the choices among the ranks and record them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "device/stopwatch.h"

namespace megalith {

/// Maps a GEMM's form to an index into the library's list of algorithms.
using GemmChoices = std::map<std::string, int64_t>;

class GemmTuner {
 public:
  GemmTuner(Device& device, std::string library) : device_(device), library_(std::move(library)) {}

  /// The GPU's name and the library's version, on which the lists of algorithms depend.
  const std::string& library() const { return library_; }

  void set_choices(GemmChoices choices) { choices_ = std::move(choices); }
  int64_t choice(const std::string& form) const;

  /// Between these two calls, the first GEMM of each form is timed with several algorithms.
  /// finish_trials() waits for the device.
  void start_trials() { stopwatch_ = make_stopwatch(device_); }
  GemmChoices finish_trials();

  bool wants_trial(const std::string& form) const { return stopwatch_ && !seconds_.contains(form); }

  /// Queues `multiply(algorithm)` a few times for each algorithm.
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
