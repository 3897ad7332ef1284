#include "train/run.h"

#include <fmt/format.h>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "comm/agreement.h"
#include "comm/pulse.h"
#include "data/files/watched_file.h"
#include "train/audit.h"
#include "train/flops.h"
#include "train/rollback.h"
#include "train/stop_signals.h"
#include "train/unused_parameters.h"

namespace megalith {
namespace {

/// Hosts may have different copies of the data, so this compares the files' fingerprints, weights
/// and order, and the tokenizers.
void require_same_data(World& world, const Dataset& dataset) {
  Facts facts{{"the tokenizer", dataset.settings().tokenizer_fingerprint.value_or("")}};
  int64_t place = 0;
  for (const Corpus& corpus : dataset.corpora()) {
    const TokenFile& file = corpus.file;
    facts[fmt::format("file {} ({})", ++place, file.prefix().string())] =
        fmt::format("{} tokens with the fingerprint {} and the weight {}", file.token_count(),
                    to_hex(file.fingerprint()), corpus.weight.value_or(1));
  }
  require_same(world, "data", facts);
}

using Clock = std::chrono::steady_clock;

/// So many of Progress::skips end a run.
constexpr int64_t kMostSkips = 20;

/// A parameter that has had no gradient in so many updates is named.
constexpr int64_t kUpdatesToUseAll = 100;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Failure too_many_skips(const Progress& progress, DType precision) {
  return {1, fmt::format("the gradient was not finite in {} iterations in a row, up to iteration "
                         "{}; try a lower --lr{}",
                         progress.skips, progress.iteration,
                         precision == DType::kF16 ? ", a lower loss scale, or --bf16" : "")};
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
      roll_call_(world, device, stop_rules_),
      traffic_(log_traffic(world, device, job_)),
      mesh_(world, device, job_.trainer.layout.mesh),
      progress_(job_.start.progress),
      dataset_(job_.data, progress_.training_data),
      trainer_(device, mesh_, job_.trainer, job_.recipe.optimizer),
      tuning_(world, device, job_.tunes_gemms),
      evaluator_(job_, dataset_, mesh_, trainer_, roll_call_) {
  require_same_data(world, dataset_);
  for (const std::string& warning : dataset_.warnings()) note("warning: {}", warning);
  if (!job_.loop.skips_training) open_training_data();
  fmt::print(" > number of parameters: {}\n", trainer_.model().parameter_count());
  load_start(world, job_.start, job_.trainer.seed, trainer_);
  progress_.start(job_.loss_scaling);
  tuning_.resume(progress_.tuned_gemms);
  start_lookout(job_, progress_);
  saver_.emplace(world, job_, trainer_, std::move(save_folder));
  reporter_.emplace(device, mesh_, job_, trainer_, traffic_.get());
  job_.start = {};  // Its files need not stay mapped.
}

void Run::start() {
  reporter_->milestone("after dataloaders are built");
  if (job_.loop.skips_training) return;
  reporter_->milestone("before the start of training step");
  fetch_batch();
  is_training_ = !roll_call_.stop() || job_.loop.is_over(progress_);
  if (!is_training_) return;
  validate_if_owed();
  if (lacks_refuge(progress_)) save_again();
}

std::optional<IterationRecord> Run::step() {
  const LoopSettings& loop = job_.loop;
  if (!is_training_ || loop.is_over(progress_) || roll_call_.stop()) return std::nullopt;
  IterationRecord record = iterate();
  if (const std::optional<Leap> leap = look_for_spike(job_, record, progress_)) {
    roll_back(*leap);
    return record;
  }
  const int64_t iteration = progress_.iteration;
  if (is_due(iteration, loop.audit_interval)) audit();
  progress_.owes_validation = is_due(iteration, loop.evaluation_interval);
  validate_if_owed();
  if (is_due(iteration, loop.save_interval) || lacks_refuge(progress_)) begin_save();
  return record;
}

RunStatus Run::finish() {
  const bool has_trained = job_.loop.skips_training || end_training();
  if (updates_ > 0 && updates_ < kUpdatesToUseAll) report_unused();
  if (has_trained && evaluator_.validate(progress_, true, *reporter_) &&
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
  if (world_.size() == 1 || roll_call_.has_failed_together()) saver_->salvage(*reporter_);
  Failure unsaved;
  if (roll_call_.has_failed_for_data() && updates_ > 0) unsaved = attempt([&] { save(); });
  const bool is_pause = is_about_touched_file(error);
  reporter_->end(is_pause && !unsaved ? RunStatus::kPaused : RunStatus::kFailed, error.what());
  if (unsaved && is_pause) fail("{}", unsaved.message);
  if (unsaved) note("warning: {}", unsaved.message);
}

std::optional<EvaluationRecord> Run::evaluate(Split split) {
  return evaluator_.first_batches(split, progress_.iteration);
}

std::string Run::pause_reason() const {
  if (roll_call_.stop()) return roll_call_.stop()->message;
  return job_.leaves_run_paused ? "exiting after --skip-train; the run has training left"
                                : "exiting as the calling program asks";
}

/// False if the run pauses. Either way its state is saved.
bool Run::end_training() {
  if (!is_training_) return false;
  const bool is_done = job_.loop.is_over(progress_) && !progress_.owes_validation;
  if (is_done) reporter_->milestone("after training is done");
  save();
  return is_done;
}

void Run::open_training_data() {
  batches_ = open_batches(dataset_, Split::kTrain, progress_.training_data, job_.batch_sizes,
                          mesh_.data_rank());
}

/// Only the rank that reads a damaged sample notices it, and all must stop: not now, but when the
/// batch is due. Returns the work of all ranks, with the sum of their `flops`.
StepSync::Work Run::fetch_batch(const ForwardFlops& flops) {
  const auto fetch = [&] {
    const auto lap = trainer_.timers().time(Phase::kBatch);
    batch_ = &batches_->next();
  };
  StepSync::Answer answer = roll_call_.call(progress_.iteration, fetch, {flops, saver_->is_busy()});
  batch_failure_ = std::move(answer.failure);
  return answer.work;
}

IterationRecord Run::iterate() {
  if (batch_failure_) roll_call_.fail_for_data(batch_failure_);
  world_.pulse().enter(Activity::kStep, progress_.iteration);
  const Clock::time_point start = Clock::now();
  IterationRecord record = learn_from(*batch_);
  // Of the ranks that read the same samples, one counts their work.
  const bool counts = record.was_run && mesh_.tensor.rank() == 0 && mesh_.sequence.rank() == 0 &&
                      mesh_.pipeline.rank() == 0;
  const StepSync::Work work = fetch_batch(
      counts ? forward_flops(job_.trainer.model, batch_->micro_batches) : ForwardFlops());
  record.flops = work.flops;
  record.seconds = seconds_since(start);
  record.peak_memory_bytes = roll_call_.peak_memory_bytes();
  stop_rules_.allow_for_iteration(record.seconds);
  stop_rules_.allow_for_save(saver_->longest_save_seconds());
  reporter_->add(record);
  if (!work.is_saving) saver_->go_on(*reporter_);
  if (record.was_run && ++updates_ == kUpdatesToUseAll) report_unused();
  if (progress_.skips >= kMostSkips)
    roll_call_.fail_together(too_many_skips(progress_, job_.trainer.precision));
  return record;
}

IterationRecord Run::learn_from(const GlobalBatch& batch) {
  const Update update = progress_.next_update(job_.recipe, job_.loss_scaling);
  const bool runs = !job_.loop.passes_over_next(progress_);
  StepResult result{.skipped = true};
  if (runs) {
    tuning_.run([&] { result = trainer_.step(batch, update); }, progress_.tuned_gemms);
    const Failure failure =
        attempt([&] { progress_.advance(batch, job_.recipe, job_.loss_scaling, result.skipped); });
    if (failure) roll_call_.fail_together(failure);
  } else {
    progress_.pass_over(batch, job_.recipe);
  }
  const Update next = progress_.next_update(job_.recipe, job_.loss_scaling);
  return {.end = moment_of(progress_),
          .samples = batch.samples,
          .tokens = batch.tokens,
          .was_run = runs,
          .skipped = result.skipped,
          .skipped_so_far = progress_.iteration - progress_.applied_updates,
          .losses = result.losses,
          .gradient_norm = result.gradient_norm,
          .learning_rate = update.learning_rate,
          .next_learning_rate = next.learning_rate,
          .loss_scale = update.loss_scale,
          .next_loss_scale = next.loss_scale};
}

/// One that is cut short stays owed, in the checkpoint too, and the next job begins with it.
void Run::validate_if_owed() {
  if (progress_.owes_validation)
    progress_.owes_validation = !evaluator_.validate(progress_, false, *reporter_);
}

void Run::roll_back(const Leap& leap) {
  saver_->finish(*reporter_);
  RollBack back = plan_roll_back(world_, job_, progress_, leap);
  reporter_->add(back.record);
  load_start(world_, back.start, job_.trainer.seed, trainer_);
  saver_->go_back_to(*back.start.lineage);
  progress_ = std::exchange(back.start, {}).progress;
  progress_.start(job_.loss_scaling);
  tuning_.resume(progress_.tuned_gemms);
  stop_rules_.restart_at(progress_.iteration);
  save_again();
  saver_->discard(back.abandoned);
  open_training_data();
  evaluator_.go_to(progress_);
  fetch_batch();
  validate_if_owed();
}

void Run::save() {
  add_refuge(job_, progress_);
  saver_->save(progress_, *reporter_);
  call_roll_after_save();
}

void Run::save_again() {
  saver_->finish(*reporter_);
  saver_->forget_latest();
  save();
}

void Run::begin_save() {
  add_refuge(job_, progress_);
  saver_->begin_save(progress_, *reporter_);
  call_roll_after_save();
}

/// A signal that came meanwhile need not wait for another iteration and another save.
void Run::call_roll_after_save() {
  stop_rules_.allow_for_save(saver_->longest_save_seconds());
  roll_call_.call(progress_.iteration, [] {});
}

void Run::audit() {
  saver_->finish(*reporter_);  // A run that the audit ends must not lose that save.
  TensorMemory& holder = trainer_.weights().holder();
  audit_copies(holder, world_, trainer_.weights().list(Holding::kHeld));
  audit_copies(holder, world_, trainer_.optimizer().list_state(Holding::kHeld));
}

void Run::report_unused() {
  report_unused_parameters(world_, trainer_.weights().shards(), updates_);
}

void run_job(World& world, Device& device, Job job, std::optional<SaveFolder> save_folder) {
  catch_stop_signals();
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
