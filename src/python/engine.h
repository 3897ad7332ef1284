// What libmegalith_engine.so exports for the Python module, besides the program's megalith_main.
// It needs no Python, so the command and the module share one copy of the engine. It is private to
// the package: python/megalith documents the behaviour.
//
// Bad input throws std::invalid_argument, and any other failure std::runtime_error. Any thread may
// make any call. Metrics and plans are JSON.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace megalith::python {

using Flags = std::vector<std::string>;

/// The caller numbers its runs from 1, alike on all ranks. It can therefore finish one even if an
/// interrupt came just as open_run() returned.
using RunNumber = int64_t;

void open_run(RunNumber run, const Flags& flags, bool is_quiet);
std::optional<std::string> step(RunNumber run);
std::string evaluate(RunNumber run);
std::string save(RunNumber run);

/// One rank may call it alone: the others then finish the run in their next call. Returns nothing
/// for a run that has ended before.
std::optional<bool> finish(RunNumber run);

std::pair<int, int> rank_and_world_size();

/// The process's last call. An `error` fails the job on all ranks.
void leave(const std::string& error);

void generate(const Flags& flags, const std::function<void(std::string_view)>& write);
std::string plan(const Flags& flags);

using MatrixSize = std::pair<int64_t, int64_t>;

/// The weights or the optimizer state of a checkpoint.
class CheckpointTensors {
 public:
  CheckpointTensors(const std::string& path, bool of_optimizer, bool verifies);
  ~CheckpointTensors();

  const std::map<std::string, MatrixSize>& shapes() const { return shapes_; }

  /// Fills `out`, row by row, with a rectangle that starts at `corner`.
  void read(const std::string& name, MatrixSize corner, MatrixSize size, float* out) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
  std::map<std::string, MatrixSize> shapes_;
};

class Documents {
 public:
  explicit Documents(const std::string& prefix);
  ~Documents();

  int64_t count() const;
  int64_t token_count() const;
  std::vector<std::string> warnings() const;

  /// The document's first token in the file, and its number of tokens.
  std::pair<int64_t, int64_t> locate(int64_t document) const;
  void read(int64_t first_token, std::span<int64_t> ids) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace megalith::python
#pragma GCC visibility pop
