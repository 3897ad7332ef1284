// A run that its caller drives one step at a time, for the C++ library and the Python package.
// megalith/megalith.h documents the calls and the two types of exception that they throw.
#pragma once

#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

#include "config/options/options.h"
#include "train/run.h"

namespace megalith {

/// Runs `action`, and turns what it throws into those two types.
template <class Action>
auto translate_exceptions(const Action& action) try {
  return action();
} catch (const InputError& error) {
  throw std::invalid_argument(error.what());
} catch (const HelpRequest& help) {
  throw std::invalid_argument(help.text);
} catch (const std::exception& error) {
  throw std::runtime_error(error.what());
}

/// Runs a collective action. MPI can be initialized only once per process, so the first call joins
/// the ranks, and all share one World. The watchdog monitors a rank only inside this call.
void run_collectively(const std::function<void(World&)>& action);

/// Whether the ranks have joined, and the latest action has not failed.
bool is_shared_world_usable();

/// Ends that World now, instead of when the process exits. With several ranks, the job fails if
/// there is an `error`, or if the latest action failed.
void leave_shared_world(const std::string& error);

class SteppedRun {
 public:
  explicit SteppedRun(std::span<const std::string> flags);

  /// False after finish(), and after any failure.
  bool is_open() const { return run_ != nullptr; }

  /// These two return lines of the metrics file.
  std::optional<nlohmann::ordered_json> step();
  nlohmann::ordered_json evaluate();

  std::string save();
  bool finish();

 private:
  void drive(const std::function<void(Run&)>& action);

  std::unique_ptr<Device> device_;
  std::unique_ptr<Run> run_;
};

[[noreturn]] void refuse_ended_run();

}  // namespace megalith
