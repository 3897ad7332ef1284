#include "megalith/megalith.h"

#include <cmath>
#include <exception>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

#include "checkpoint/save_layout.h"
#include "cluster/rank_session.h"
#include "comm/failure.h"
#include "comm/heartbeat.h"
#include "config/commands.h"
#include "monitor/metrics_file.h"
#include "train/run.h"

namespace megalith {
namespace {

/// MPI can be initialised only once per process, so all runs share one World.
struct SharedWorld {
  RankSession session;
  Failure failure;  ///< From the latest call. If set at exit, the whole job fails.

  SharedWorld() { session.join(); }
  ~SharedWorld() {
    if (session.world().size() > 1) session.finish(failure);
  }
};

SharedWorld& shared_world() {
  static SharedWorld one;
  return one;
}

/// Translates exceptions to the two types that the public header documents.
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

/// Runs a collective action. The watchdog monitors a rank only while it is inside this call.
void run_collectively(const std::function<void(World&)>& action) {
  translate_exceptions([&] {
    auto& [session, failure] = shared_world();
    failure = attempt([&] { action(session.world()); });
    if (failure) rethrow(failure);
    session.world().heartbeat().leave();
  });
}

Metrics numbers_of(const nlohmann::ordered_json& line) {
  Metrics metrics;
  for (const auto& [key, value] : line.items()) {
    if (value.is_boolean()) metrics[key] = value.get<bool>() ? 1 : 0;
    if (value.is_number()) metrics[key] = value.get<double>();
    if (value.is_null()) metrics[key] = NAN;
  }
  return metrics;
}

}  // namespace

class Training::State {
 public:
  State(World& world, const Flags& flags) {
    refuse_to_train_alone(world);
    train_from_flags(world, flags, [&](ReadyJob ready) {
      device_ = std::move(ready.device);
      run_ = std::make_unique<Run>(world, *device_, std::move(ready.job),
                                   std::move(ready.save_folder));
    });
  }

  /// Whether the run is still open and no exception is propagating.
  bool is_left_open() const { return run_ && std::uncaught_exceptions() == exceptions_; }

  /// Refuses a run that has ended, or has been moved away.
  static Run& open_run(State* state) {
    if (state == nullptr || !state->run_) throw std::invalid_argument("this run has ended");
    return *state->run_;
  }

  /// A failure ends the run.
  static void drive(State* state, const std::function<void(Run&)>& action) {
    open_run(state);
    run_collectively([&](World& /*world*/) {
      // As locals, these are destroyed during stack unwinding. Only then do the run's pending
      // transfers not wait for ranks that may never respond.
      std::unique_ptr<Device> device = std::move(state->device_);
      std::unique_ptr<Run> run = std::move(state->run_);
      try {
        action(*run);
      } catch (const std::exception& error) {
        run->report_failure(error);
        throw;
      }
      state->device_ = std::move(device);
      state->run_ = std::move(run);
    });
  }

  /// Frees its memory and its --save folder.
  void end() {
    run_.reset();
    device_.reset();
  }

 private:
  int exceptions_ = std::uncaught_exceptions();
  std::unique_ptr<Device> device_;
  std::unique_ptr<Run> run_;
};

Training::Training(const Flags& flags) {
  run_collectively([&](World& world) { state_ = std::make_unique<State>(world, flags); });
  State::drive(state_.get(), [](Run& run) { run.start(); });
}

Training::Training(Training&& other) noexcept = default;

Training& Training::operator=(Training&& other) noexcept {
  Training leaving(std::move(other));
  std::swap(state_, leaving.state_);
  return *this;
}

Training::~Training() {
  if (!state_ || !state_->is_left_open()) return;
  if (const Failure failure = attempt([&] { finish(); })) print_error(failure.message);
}

std::optional<Metrics> Training::step() {
  std::optional<Metrics> metrics;
  State::drive(state_.get(), [&](Run& run) {
    if (const std::optional<IterationRecord> record = run.step())
      metrics = numbers_of(metrics_line(*record));
  });
  return metrics;
}

Metrics Training::evaluate() {
  std::optional<EvaluationRecord> record;
  State::drive(state_.get(), [&](Run& run) { record = run.evaluate(Split::kValidation); });
  if (record) return numbers_of(metrics_line(*record));
  throw std::invalid_argument(
      "evaluate() needs --eval-iters above 0, validation data in --split, and time left to the "
      "job");
}

std::string Training::save() {
  const Run& run = State::open_run(state_.get());
  if (run.job().save_folder.empty()) throw std::invalid_argument("save() needs --save");
  State::drive(state_.get(), [](Run& saved) { saved.save_again(); });
  return folder_of(run.job().save_folder, run.progress().iteration);
}

bool Training::finish() {
  RunStatus status = RunStatus::kFailed;
  State::drive(state_.get(), [&](Run& run) { status = run.finish(); });
  state_->end();
  return status == RunStatus::kFinished;
}

std::string generate(const Flags& flags) {
  std::string text;
  translate_exceptions(
      [&] { generate_from_flags(flags, [&](std::string_view piece) { text += piece; }); });
  return text;
}

}  // namespace megalith
