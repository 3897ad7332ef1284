#include "train/saver.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/memory_limits.h"
#include "checkpoint/background_save.h"
#include "checkpoint/snapshot.h"
#include "comm/failure.h"
#include "comm/heartbeat.h"
#include "models/registry.h"
#include "monitor/metrics_file.h"
#include "train/disk_space.h"

namespace megalith {
namespace {

std::vector<PlacedTensor> optimizer_state_to_save(const Job& job, const Trainer& trainer) {
  if (!job.loop.saves_optimizer) return {};
  return trainer.optimizer().list_state(Holding::kOwned);
}

}  // namespace

/// One checkpoint's contents, together with the objects that they refer to.
struct Saver::Save {
  Save(const Job& job, Trainer& trainer, const FrozenTensors& frozen, const Progress& progress,
       Lineage next)
      : model(to_json(*job.trainer.model)),
        training{{"arguments", job.arguments},
                 {"settings", settings_to_json(job.settings)},
                 {"seq_length", job.data.seq_length},
                 {"recipe", to_json(job.recipe)},
                 {"progress", to_json(progress)}},
        lineage(std::move(next)),
        weights(frozen.other_weights(trainer.weights())),
        optimizer_state(optimizer_state_to_save(job, trainer)),
        contents{.iteration = progress.iteration,
                 .model = model,
                 .training = training,
                 .tokenizer = job.tokenizer ? &job.tokenizer->files() : nullptr,
                 .weights = weights,
                 .optimizer_state = optimizer_state,
                 .lineage = &lineage,
                 .host_weights = frozen.weights(),
                 .host_optimizer_state = frozen.optimizer_state()},
        place(fmt::format("at iteration {:7} to {}", progress.iteration, job.save_folder.string())),
        retention(job.loop.retention) {
    lineage.id.iteration = progress.iteration;
    retention.spared = progress.rollback_checkpoints;
    if (job.generation_config) training["generation_config"] = *job.generation_config;
  }

  double seconds() const { return std::chrono::duration<double>(Clock::now() - start).count(); }

  Clock::time_point start = Clock::now();
  Json model;
  Json training;
  Lineage lineage;
  std::vector<PlacedTensor> weights;
  std::vector<PlacedTensor> optimizer_state;
  CheckpointContents contents;
  std::string place;
  Retention retention;
  std::optional<BackgroundSave> background;
};

Saver::Saver(World& world, const Job& job, Trainer& trainer, std::optional<SaveFolder> folder)
    : world_(world),
      job_(job),
      trainer_(trainer),
      folder_(std::move(folder)),
      is_async_(job.loop.saves_in_background) {
  if (job.start.optimizer_state) latest_ = job.start.progress.iteration;
  if (job.save_folder.empty()) return;
  if (!folder_) folder_.emplace(world, job.save_folder);
  folder_->set_aside(job.start.damage, job.start.folder);
  world.together([&] { frozen_.load(job, trainer.weights()); });
  const int64_t bytes =
      world.sum(stored_bytes(frozen_.other_weights(trainer.weights())) +
                stored_bytes(optimizer_state_to_save(job, trainer)) +
                stored_bytes(frozen_.weights()) + stored_bytes(frozen_.optimizer_state()));
  world.together([&] {
    if (!world.is_first()) return;
    check_disk_space(job, bytes);
    const std::optional<Lineage>& parent = job.start.lineage;
    const bool is_same_run = parent && !saved_iterations(job.save_folder).empty();
    next_ = {.run = is_same_run ? parent->run : new_lineage_id(), .id = {new_lineage_id()}};
    if (parent) next_.follow(*parent);
  });
}

Saver::~Saver() = default;

void Saver::save(const Progress& progress, Reporter& reporter) {
  if (const std::unique_ptr<Save> next = prepare(progress, reporter)) save_now(*next, reporter);
}

void Saver::begin_save(const Progress& progress, Reporter& reporter) {
  std::unique_ptr<Save> next = prepare(progress, reporter);
  if (!next) return;
  if (!allocate_snapshot(next->contents)) return save_now(*next, reporter);
  next->background.emplace(*folder_, snapshot_->holder(), snapshot_->take(next->contents),
                           next->retention, [this] { sync_metrics(); });
  in_progress_ = std::move(next);
}

bool Saver::is_busy() const { return in_progress_ && in_progress_->background->is_busy(); }

void Saver::advance(Reporter& reporter) {
  std::unique_ptr<Save> current = std::move(in_progress_);  // A failed save is not retried.
  if (!current) return;
  if (current->background->advance()) return record(*current, reporter);
  in_progress_ = std::move(current);
}

void Saver::finish(Reporter& reporter) {
  while (in_progress_) advance(reporter);
}

void Saver::salvage(Reporter& reporter) {
  if (const Failure failure = attempt([&] { finish(reporter); }))
    note("warning: {}", failure.message);
}

void Saver::roll_back_to(const Lineage& checkpoint) {
  next_.id.segment = new_lineage_id();
  next_.follow(checkpoint);
}

void Saver::discard(std::span<const int64_t> iterations) {
  if (folder_) folder_->discard(iterations);
}

double Saver::longest_save_seconds() const {
  return std::max(longest_seconds_, in_progress_ ? in_progress_->seconds() : 0);
}

std::unique_ptr<Saver::Save> Saver::prepare(const Progress& progress, Reporter& reporter) {
  if (!folder_) return nullptr;
  world_.heartbeat().enter(Activity::kSave, progress.iteration);
  finish(reporter);
  if (latest_ == progress.iteration) return nullptr;
  auto next = std::make_unique<Save>(job_, trainer_, frozen_, progress, next_);
  reporter.print("saving checkpoint " + next->place);
  return next;
}

/// False if saves must be synchronous. This is decided at the first save, because only then has a
/// training step allocated its memory.
bool Saver::allocate_snapshot(const CheckpointContents& contents) {
  if (snapshot_ || !is_async_) return is_async_;
  const auto take_memory = [&] {
    if (trainer_.offload() != nullptr) fail("the state is offloaded");
    const int64_t bytes = stored_bytes(contents.weights) + stored_bytes(contents.optimizer_state);
    const std::string shortage = describe_memory_shortage(world_, bytes, free_memory_bytes());
    if (!shortage.empty()) fail("{}", shortage);
    world_.together([&] { snapshot_ = std::make_unique<Snapshot>(trainer_.device(), contents); });
  };
  if (const Failure failure = attempt(take_memory)) {
    note("saving checkpoints synchronously: {}", failure.message);
    snapshot_.reset();
    is_async_ = false;
  }
  return is_async_;
}

void Saver::save_now(const Save& next, Reporter& reporter) {
  if (world_.is_first()) sync_metrics();
  folder_->save(trainer_.weights().memory(), next.contents);
  folder_->prune(next.retention);
  record(next, reporter);
}

void Saver::record(const Save& done, Reporter& reporter) {
  latest_ = done.contents.iteration;
  next_.follow(done.lineage);
  longest_seconds_ = std::max(longest_seconds_, done.seconds());
  reporter.print("  successfully saved checkpoint " + done.place);
}

/// After a host crash, the metrics file must reach at least as far as the checkpoint.
void Saver::sync_metrics() const { sync_metrics_file(job_.monitor.metrics_file); }

}  // namespace megalith
