#include "train/run.h"

#include <fmt/format.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <utility>

#include "base/error.h"
#include "cluster/stop_signals.h"
#include "comm/heartbeat.h"
#include "comm/world.h"
#include "data/files/watched_file.h"
#include "train/audit.h"
#include "train/chat_format.h"
#include "train/load_start.h"
#include "train/rollback.h"
#include "train/settings_file.h"

namespace megalith {
namespace {

using Clock = std::chrono::steady_clock;

/// The run fails when Progress::skips reaches this.
constexpr int64_t kMaxSkips = 20;

/// Parameters with no gradient after this many steps are reported.
constexpr int64_t kUnusedParameterSteps = 100;

/// Hosts may have different copies of a data list or a tokenizer. A different copy of a token file
/// is noticed when it is opened.
Dataset open_dataset(World& world, const DataSettings& settings, const DataPosition& saved) {
  NamedValues facts{{"the tokenizer", settings.tokenizer_fingerprint.value_or("")}};
  for (int64_t place = 0; const WeightedPath& path : settings.paths) {
    facts[fmt::format("file {}", ++place)] =
        fmt::format("{} with the weight {}{}{}", path.prefix.string(), path.weight.value_or(1),
                    path.group.empty() ? "" : " in ", path.group);
  }
  require_same(world, "data", facts);
  return Dataset(settings, saved, std::bind_front(&World::share_work, &world));
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Failure too_many_skips(const Progress& progress, DType precision) {
  return {1, fmt::format("the gradient was not finite in {} iterations in a row, up to iteration "
                         "{}; try a lower --lr{}",
                         progress.skips, progress.iteration,
                         precision == DType::kF16 ? ", a lower loss scale, or --bf16" : "")};
}

void print_parameter_counts(const Model& model) {
  fmt::print(" > number of parameters: {}\n", model.parameter_count());
  if (model.mtp_parameters > 0)
    fmt::print(" > further parameters for multi-token prediction: {}\n", model.mtp_parameters);
  if (const int64_t adapters = model.lora_parameter_count(); adapters > 0)
    fmt::print(" > parameters in LoRA adapters: {}\n", adapters);
}

std::unique_ptr<TrafficLog> log_traffic(World& world, Device& device, const Job& job) {
  if (!job.monitor.deepspeed.has_communication) return nullptr;
  return std::make_unique<TrafficLog>(world, device);
}

}  // namespace

Run::Run(World& world, Device& device, Job job, std::optional<SaveFolder> save_folder)
    : world_(world),
      job_(std::move(job)),
      stop_rules_(job_, world.is_first()),
      step_sync_(world, device, stop_rules_),
      traffic_(log_traffic(world, device, job_)),
      mesh_(world, device, job_.trainer.layout.mesh, job_.trainer.layout.gathers_while_reducing()),
      progress_(job_.start.progress),
      dataset_(open_dataset(world, job_.data, progress_.training_data)),
      trainer_(device, mesh_, job_.trainer, job_.recipe.optimizer),
      tuning_(world, device, job_.loop.tunes_gemms),
      evaluator_(job_, dataset_, mesh_, trainer_, step_sync_) {
  for (const std::string& warning : dataset_.warnings()) note("warning: {}", warning);
  if (!job_.loop.skips_training) open_training_data();
  world.together([&] { adopt_chat_format(dataset_, job_); });
  print_parameter_counts(trainer_.model());
  load_start(mesh_, job_.start, job_.trainer.seed, trainer_);
  progress_.start(job_.loss_scaling);
  tuning_.resume(progress_.tuned_gemms);
  start_spike_detection(job_, progress_);
  if (job_.recipe.sweep) lr_finder_.emplace(world, job_);
  saver_.emplace(world, job_, trainer_, std::move(save_folder));
  reporter_.emplace(device, mesh_, job_, trainer_, traffic_.get());
  if (world.is_first() && !job_.save_folder.empty() && !job_.loop.is_over(progress_))
    write_settings_file(job_.save_folder, job_.settings);
  job_.start = {};  // Its files need not stay mapped.
}

void Run::start() {
  reporter_->milestone("after dataloaders are built");
  if (job_.loop.skips_training) return;
  reporter_->milestone("before the start of training step");
  fetch_batch();
  is_training_ = !step_sync_.stop() || job_.loop.is_over(progress_);
  if (!is_training_) return;
  validate_if_pending();
  if (needs_rollback_checkpoint(progress_)) save_again();
}

std::optional<IterationRecord> Run::step() {
  const LoopSettings& loop = job_.loop;
  if (!is_training_ || loop.is_over(progress_) || step_sync_.stop()) return std::nullopt;
  IterationRecord record = iterate();
  if (lr_finder_) job_.loop.iterations = lr_finder_->add(record, progress_);
  if (const std::optional<Spike> spike = detect_spike(job_, record, progress_)) {
    roll_back(*spike);
    return record;
  }
  const int64_t iteration = progress_.iteration;
  if (is_due(iteration, loop.audit_interval)) audit();
  progress_.is_validation_pending = is_due(iteration, loop.evaluation_interval);
  validate_if_pending();
  if (is_due(iteration, loop.save_interval) || needs_rollback_checkpoint(progress_)) begin_save();
  return record;
}

RunStatus Run::finish() {
  const bool has_trained = job_.loop.skips_training || end_training();
  if (lr_finder_) lr_finder_->finish();
  if (updates_ > 0 && updates_ < kUnusedParameterSteps) report_unused();
  if (has_trained && evaluator_.validate(progress_, /*is_final=*/true, *reporter_) &&
      evaluator_.test(progress_.iteration, *reporter_) && !job_.leaves_run_paused) {
    reporter_->end(RunStatus::kFinished);
    return RunStatus::kFinished;
  }
  const std::string reason = pause_reason();
  reporter_->milestone(reason);
  reporter_->end(RunStatus::kPaused, reason);
  return RunStatus::kPaused;
}

void Run::report_failure(const std::exception& error) {
  // A commit needs all ranks, and after any other failure they may be anywhere.
  if (world_.size() == 1 || step_sync_.has_failed_together()) saver_->salvage(*reporter_);
  Failure unsaved;
  if (step_sync_.has_failed_for_data() && updates_ > 0) unsaved = attempt([&] { save(); });
  const bool is_pause = is_about_touched_file(error);
  reporter_->end(is_pause && !unsaved ? RunStatus::kPaused : RunStatus::kFailed, error.what());
  if (unsaved && is_pause) fail("{}", unsaved.message);
  if (unsaved) note("warning: {}", unsaved.message);
}

std::optional<EvaluationRecord> Run::evaluate(Split split) {
  return evaluator_.first_batches(split, progress_.iteration);
}

std::string Run::pause_reason() const {
  if (step_sync_.stop()) return step_sync_.stop()->message;
  return job_.leaves_run_paused ? "exiting after --skip-train; the run has training left"
                                : "exiting as the calling program asks";
}

/// False if the run pauses. Either way its state is saved.
bool Run::end_training() {
  if (!is_training_) return false;
  const bool is_done = job_.loop.is_over(progress_) && !progress_.is_validation_pending;
  reporter_->end_training();
  if (is_done) reporter_->milestone("after training is done");
  save();
  return is_done;
}

void Run::open_training_data() {
  batches_ = open_batches(dataset_, Split::kTrain, progress_.training_data, job_.batch_sizes,
                          mesh_.data_rank(), progress_.iteration);
}

/// Only the rank that reads a corrupt sample sees the error. All ranks fail later, when that batch
/// is due. Returns the work of all ranks, with their FLOPs summed.
StepSync::Work Run::fetch_batch(StepSync::Work work) {
  const auto fetch = [&] {
    const auto lap = trainer_.timers().time(Phase::kBatch);
    batch_ = &batches_->next();
  };
  work.is_saving = saver_->is_busy();
  StepSync::Result result = step_sync_.call(progress_.iteration, fetch, work);
  batch_failure_ = std::move(result.failure);
  return result.work;
}

IterationRecord Run::iterate() {
  if (batch_failure_) step_sync_.fail_for_data(batch_failure_);
  world_.heartbeat().enter(Activity::kStep, progress_.iteration);
  const Clock::time_point start = Clock::now();
  IterationRecord record = train_on(*batch_);
  // Only one of the ranks that read the same samples counts their FLOPs.
  const bool counts = record.was_run && mesh_.tensor.rank() == 0 && mesh_.sequence.rank() == 0 &&
                      mesh_.context.rank() == 0 && mesh_.pipeline.rank() == 0;
  const FlopCounter& counter = trainer_.model().flops;
  const std::span<const HostBatch> own = batch_->micro_batches;
  const StepSync::Work work = fetch_batch(
      counts ? StepSync::Work{counter.count(own), counter.count_frozen(own)} : StepSync::Work());
  record.flops = work.flops;
  record.frozen_flops = work.frozen_flops;
  record.seconds = seconds_since(start);
  record.peak_memory_bytes = step_sync_.peak_memory_bytes();
  stop_rules_.allow_for_iteration(record.seconds);
  stop_rules_.allow_for_save(saver_->longest_save_seconds());
  reporter_->add(record);
  step_monitor_.report(*reporter_);
  if (!work.is_saving) saver_->advance(*reporter_);
  if (record.was_run && ++updates_ == kUnusedParameterSteps) report_unused();
  if (progress_.skips >= kMaxSkips)
    step_sync_.fail_together(too_many_skips(progress_, job_.trainer.precision));
  return record;
}

IterationRecord Run::train_on(const GlobalBatch& batch) {
  const Update update = progress_.next_update(job_.recipe, job_.loss_scaling);
  const bool runs = !job_.loop.skips_next_iteration(progress_);
  StepResult result{.skipped = true};
  if (runs) {
    tuning_.run([&] { result = step_monitor_.step(batch, update, progress_); },
                progress_.tuned_gemms);
    const Failure failure =
        attempt([&] { progress_.advance(batch, job_.recipe, job_.loss_scaling, result.skipped); });
    if (failure) {
      step_monitor_.report(*reporter_);
      step_sync_.fail_together(failure);
    }
  } else {
    progress_.skip(batch, job_.recipe);
  }
  const Update next = progress_.next_update(job_.recipe, job_.loss_scaling);
  return {.end = position_of(progress_),
          .samples = batch.samples,
          .tokens = batch.tokens,
          .curriculum_length = batch.curriculum_length,
          .was_run = runs,
          .skipped = result.skipped,
          .skipped_so_far = progress_.iteration - progress_.applied_updates,
          .losses = result.losses,
          .gradient_norm = result.gradient_norm,
          .largest_logit = result.largest_logit,
          .learning_rate = update.learning_rate,
          .next_learning_rate = next.learning_rate,
          .loss_scale = update.loss_scale,
          .next_loss_scale = next.loss_scale};
}

/// An interrupted validation stays pending, also in the checkpoint, and the next job starts with
/// it.
void Run::validate_if_pending() {
  if (progress_.is_validation_pending)
    progress_.is_validation_pending =
        !evaluator_.validate(progress_, /*is_final=*/false, *reporter_);
}

void Run::roll_back(const Spike& spike) {
  saver_->finish(*reporter_);
  Rollback rollback = plan_rollback(world_, job_, progress_, spike);
  reporter_->add(rollback.record);
  load_start(mesh_, rollback.start, job_.trainer.seed, trainer_);
  saver_->roll_back_to(*rollback.start.lineage);
  progress_ = std::exchange(rollback.start, {}).progress;
  progress_.start(job_.loss_scaling);
  tuning_.resume(progress_.tuned_gemms);
  stop_rules_.restart_at(progress_.iteration);
  save_again();
  saver_->discard(rollback.abandoned);
  open_training_data();
  evaluator_.go_to(progress_);
  fetch_batch();
  validate_if_pending();
}

/// Adds what only a checkpoint needs. Each rank has tracked the cursors of a share of the files.
void Run::complete_progress() {
  change_cursors(progress_.training_data, std::bind_front(&World::maximize, &world_));
  add_rollback_checkpoint(job_, progress_);
}

void Run::save() {
  complete_progress();
  saver_->save(progress_, *reporter_);
  sync_after_save();
}

void Run::save_again() {
  saver_->finish(*reporter_);
  saver_->forget_latest();
  save();
}

void Run::begin_save() {
  complete_progress();
  saver_->begin_save(progress_, *reporter_);
  sync_after_save();
}

/// Handles a signal that arrived during the save now, instead of after another step and save.
void Run::sync_after_save() {
  stop_rules_.allow_for_save(saver_->longest_save_seconds());
  step_sync_.call(progress_.iteration, [] {});
}

void Run::audit() {
  saver_->finish(*reporter_);  // A failed audit must not lose the save in progress.
  TensorMemory& memory = trainer_.weights().memory();
  audit_copies(memory, world_, trainer_.weights().list(Holding::kHeld));
  audit_copies(memory, world_, trainer_.optimizer().list_state(Holding::kHeld));
}

void Run::report_unused() {
  report_unused_parameters(world_, trainer_.weights().trained_shards(), updates_);
}

void run_job(World& world, Device& device, Job job, std::optional<SaveFolder> save_folder) {
  catch_stop_signals({SIGTERM, SIGINT, SIGUSR1});
  Run run(world, device, std::move(job), std::move(save_folder));
  try {
    run.start();
    while (run.step()) {
    }
    run.finish();
  } catch (const std::exception& error) {
    run.report_failure(error);
    if (!is_about_touched_file(error)) throw;
    note("warning: the run pauses, since {}", error.what());
  }
}

}  // namespace megalith
