#include "library/stepped_run.h"

#include <cstdlib>
#include <utility>

#include "checkpoint/save_layout.h"
#include "cluster/rank_session.h"
#include "comm/failure.h"
#include "comm/heartbeat.h"
#include "config/commands.h"
#include "monitor/metrics_file.h"

namespace megalith {
namespace {

struct SharedWorld {
  RankSession session;
  Failure failure;  ///< From the latest call. If set at exit, the whole job fails.

  SharedWorld() { session.join(); }
  ~SharedWorld() {
    if (session.world().size() > 1) session.finish(failure);
  }
};

/// Empty until the ranks have joined.
std::optional<SharedWorld>& shared_world() {
  static std::optional<SharedWorld> one;
  return one;
}

}  // namespace

void run_collectively(const std::function<void(World&)>& action) {
  translate_exceptions([&] {
    if (!shared_world()) {
      shared_world().emplace();
      // Registered after MPI_Init, so that it runs before the library's own clean-up.
      std::atexit([] { leave_shared_world(""); });
    }
    auto& [session, failure] = *shared_world();
    failure = attempt([&] { action(session.world()); });
    if (failure) rethrow(failure);
    session.world().heartbeat().leave();
  });
}

bool is_shared_world_usable() { return shared_world() && !shared_world()->failure; }

void leave_shared_world(const std::string& error) {
  std::optional<SharedWorld>& shared = shared_world();
  if (shared && !shared->failure && !error.empty()) shared->failure = {1, error};
  shared.reset();
}

void refuse_ended_run() { throw std::invalid_argument("this run has ended"); }

SteppedRun::SteppedRun(std::span<const std::string> flags) {
  run_collectively([&](World& world) {
    refuse_to_train_alone(world);
    train_from_flags(world, flags, [&](ReadyJob ready) {
      device_ = std::move(ready.device);
      run_ = std::make_unique<Run>(world, *device_, std::move(ready.job),
                                   std::move(ready.save_folder));
    });
  });
  drive([](Run& run) { run.start(); });
}

/// A failure ends the run.
void SteppedRun::drive(const std::function<void(Run&)>& action) {
  if (!is_open()) refuse_ended_run();
  run_collectively([&](World& /*world*/) {
    // As locals, these are destroyed during stack unwinding. At any other time, the run's pending
    // transfers would wait for ranks that may never respond.
    std::unique_ptr<Device> device = std::move(device_);
    std::unique_ptr<Run> run = std::move(run_);
    try {
      device->make_current();
      action(*run);
    } catch (const std::exception& error) {
      run->report_failure(error);
      throw;
    }
    device_ = std::move(device);
    run_ = std::move(run);
  });
}

std::optional<nlohmann::ordered_json> SteppedRun::step() {
  std::optional<nlohmann::ordered_json> line;
  drive([&](Run& run) {
    if (const std::optional<IterationRecord> record = run.step()) line = metrics_line(*record);
  });
  return line;
}

nlohmann::ordered_json SteppedRun::evaluate() {
  std::optional<EvaluationRecord> record;
  drive([&](Run& run) { record = run.evaluate(Split::kValidation); });
  if (record) return metrics_line(*record);
  throw std::invalid_argument(
      "evaluate() needs --eval-iters above 0, validation data in --split, and time left to the "
      "job");
}

std::string SteppedRun::save() {
  if (!is_open()) refuse_ended_run();
  if (run_->job().save_folder.empty()) throw std::invalid_argument("save() needs --save");
  drive([](Run& run) { run.save_again(); });
  return folder_of(run_->job().save_folder, run_->progress().iteration);
}

bool SteppedRun::finish() {
  RunStatus status = RunStatus::kFailed;
  drive([&](Run& run) { status = run.finish(); });
  run_.reset();  // Frees its memory and its --save folder.
  device_.reset();
  return status == RunStatus::kFinished;
}

}  // namespace megalith
