// Megalith as a C++ library; docs/guides/training.md introduces it. A program that is written
// against this header keeps working with every later release.
//
// A bad flag or file throws std::invalid_argument, and any other failure std::runtime_error.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace megalith {

/// The words of a command line, without the program and the command.
using Flags = std::vector<std::string>;

/// The numbers of one line of the metrics file, by their keys. A Boolean is 1 or 0.
using Metrics = std::map<std::string, double>;

/// `megalith train`, one step at a time. Under mpiexec or srun all ranks make the same calls, from
/// the main thread. A run that has finished or failed takes no more calls.
class [[gnu::visibility("default")]] Training {
 public:
  explicit Training(const Flags& flags);
  Training(Training&& other) noexcept;
  Training& operator=(Training&& other) noexcept;

  /// Calls finish() if that is still to do, unless an exception is propagating.
  ~Training();

  /// Runs one iteration, with the logs, the validation and the save that are due after it. Returns
  /// nothing once training is over, or a flag makes it pause.
  std::optional<Metrics> step();

  /// Scores the first --eval-iters batches of the validation split, which are the same at each
  /// call. It changes nothing in the run.
  Metrics evaluate();

  /// Saves, and returns the checkpoint's folder once it is whole. It needs --save.
  std::string save();

  /// Saves, makes the last evaluations if training is over, and ends the logs. False for a run that
  /// has more to do, and so has only paused.
  bool finish();

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// What `megalith generate` prints, without the last line break. Any rank may call it alone.
[[gnu::visibility("default")]] std::string generate(const Flags& flags);

}  // namespace megalith
