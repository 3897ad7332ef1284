#include "train/run.h"

#include <chrono>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "data/batch_loader.h"
#include "monitor/monitor.h"
#include "train/audit.h"
#include "train/flops.h"

namespace megalith {
namespace {

using Clock = std::chrono::steady_clock;

/// So many of Progress::skips end a run.
constexpr int64_t kMostSkips = 20;

bool is_due(int64_t iteration, std::optional<int64_t> interval) {
  return interval && iteration % *interval == 0;
}

std::optional<std::string> reason_to_pause(World& world, const Timetable& timetable,
                                           int64_t iteration) {
  if (iteration == timetable.iterations) return std::nullopt;
  const double minutes = std::chrono::duration<double>(Clock::now() - timetable.start).count() / 60;
  // The ranks' clocks differ, and all must stop at the same iteration.
  if (timetable.exit_minutes && world.sum(minutes > *timetable.exit_minutes ? 1 : 0) > 0) {
    return fmt::format("after {} minutes", minutes);
  }
  if (is_due(iteration, timetable.exit_interval)) return fmt::format("at iteration {}", iteration);
  return std::nullopt;
}

class Run {
 public:
  Run(World& world, Device& device, Job job, std::optional<SaveFolder> save_folder)
      : world_(world),
        device_(device),
        job_(std::move(job)),
        mesh_(world, device, job_.trainer.layout.mesh),
        progress_(job_.start.progress),
        dataset_(job_.data),
        batches_(load(Split::kTrain, progress_.training_data)),
        trainer_(device, mesh_, job_.trainer, job_.recipe.optimizer),
        save_folder_(std::move(save_folder)) {
    for (const std::string& warning : dataset_.warnings()) note("warning: {}", warning);
    if (evaluates(Split::kValidation)) {
      validation_batches_ = load(Split::kValidation, progress_.validation_data);
    } else if (job_.timetable.evaluation_batches > 0) {
      note("there is no validation: --split leaves it no data");
    }
    set_weights(std::exchange(job_.start, {}));
    progress_.start(job_.loss_scaling);
    if (!save_folder_ && !job_.save_folder.empty()) save_folder_.emplace(world_, job_.save_folder);
    const RunShape shape{job_.timetable.iterations, job_.data.seq_length,
                         megatron_flops_per_token(job_.trainer), world_.size()};
    world_.together(
        [&] { monitor_.emplace(job_.monitor, shape, progress_.iteration, !world_.is_first()); });
  }

  void run() {
    try {
      monitor_->end(train());
    } catch (const std::exception& error) {
      monitor_->end(RunStatus::kFailed, error.what());
      throw;
    }
  }

 private:
  bool evaluates(Split split) const {
    return job_.timetable.evaluation_batches > 0 && dataset_.has(split);
  }

  std::unique_ptr<BatchLoader> load(Split split, const DataPosition& position) const {
    SampleStream stream(dataset_, split, position);
    for (const std::string& change : stream.changes()) note("{}", change);
    BatchSizes sizes = job_.batch_sizes;
    if (split != Split::kTrain) sizes.ramp.reset();
    return std::make_unique<BatchLoader>(std::move(stream), sizes, mesh_.data_rank());
  }

  void set_weights(const Start& start) {
    Weights& weights = trainer_.weights();
    fmt::print(" > number of parameters: {}\n", trainer_.model().parameter_count());
    if (!start.weights) return weights.initialise(job_.trainer.seed);
    world_.together([&] { load_tensors(device_, *start.weights, weights.list(Holding::kHeld)); });
    weights.round();
    if (!start.optimizer_state)
      return fmt::print("  loaded weights from {}\n", start.folder.string());
    world_.together([&] {
      load_tensors(device_, *start.optimizer_state,
                   trainer_.optimizer().list_state(Holding::kHeld));
    });
    saved_iteration_ = progress_.iteration;
    fmt::print("  successfully loaded checkpoint from {} at iteration {}\n", start.folder.string(),
               progress_.iteration);
  }

  Update next_update() const { return progress_.next_update(job_.recipe, job_.loss_scaling); }

  RunStatus train() {
    const Timetable& timetable = job_.timetable;
    monitor_->print(milestone_line("before the start of training step"));
    while (progress_.iteration < timetable.iterations) {
      step();
      const int64_t iteration = progress_.iteration;
      if (is_due(iteration, timetable.audit_interval)) audit();
      if (is_due(iteration, timetable.evaluation_interval)) validate(false);
      if (is_due(iteration, timetable.save_interval)) save();
      if (const auto reason = reason_to_pause(world_, timetable, iteration)) {
        save();
        monitor_->print(milestone_line("exiting program " + *reason));
        return RunStatus::kPaused;
      }
    }
    monitor_->print(milestone_line("after training is done"));
    save();
    validate(true);
    if (evaluates(Split::kTest)) evaluate(Split::kTest, *load(Split::kTest, {}), true);
    return RunStatus::kFinished;
  }

  /// Only the rank that reads a damaged sample notices it, and all must stop.
  const GlobalBatch& next_of(BatchLoader& batches) const {
    const GlobalBatch* batch = nullptr;
    world_.together([&] { batch = &batches.next(); });
    return *batch;
  }

  void step() {
    const Clock::time_point start = Clock::now();
    const GlobalBatch& batch = next_of(*batches_);
    const Update update = next_update();
    const StepResult result = trainer_.step(batch, update);
    progress_.advance(batch, job_.loss_scaling, result.skipped);
    const Update next = next_update();
    monitor_->add(
        IterationRecord{.iteration = progress_.iteration,
                        .samples = batch.samples,
                        .tokens = batch.tokens,
                        .consumed_samples = batch.position.samples,
                        .consumed_tokens = progress_.consumed_tokens,
                        .losses = result.losses,
                        .gradient_norm = result.gradient_norm,
                        .learning_rate = update.learning_rate,
                        .next_learning_rate = next.learning_rate,
                        .loss_scale = update.loss_scale,
                        .next_loss_scale = next.loss_scale,
                        .skipped = result.skipped,
                        .seconds = std::chrono::duration<double>(Clock::now() - start).count(),
                        .peak_memory_bytes = peak_memory_bytes()});
    if (progress_.skips >= kMostSkips) {
      fail(
          "the gradient was not finite in {} iterations in a row, up to iteration {}; try a lower "
          "--lr{}",
          progress_.skips, progress_.iteration,
          job_.trainer.precision == DType::kF16 ? ", a lower loss scale, or --bf16" : "");
    }
  }

  /// Of the fullest rank.
  int64_t peak_memory_bytes() const {
    int64_t peak = 0;
    for (const std::string& bytes : world_.exchange(std::to_string(device_.memory().peak))) {
      peak = std::max<int64_t>(peak, std::stoll(bytes));
    }
    return peak;
  }

  void audit() {
    audit_copies(device_, world_, trainer_.weights().list(Holding::kHeld));
    audit_copies(device_, world_, trainer_.optimizer().list_state(Holding::kHeld));
  }

  void validate(bool is_final) {
    if (!validation_batches_) return;
    progress_.validation_data = evaluate(Split::kValidation, *validation_batches_, is_final);
  }

  /// Returns where the batches stand afterwards.
  DataPosition evaluate(Split split, BatchLoader& batches, bool is_final) {
    EvaluationRecord record{.split = std::string(name_of(split)),
                            .iteration = progress_.iteration,
                            .is_final = is_final};
    LossSums sums;
    DataPosition position;
    for (int64_t i = 0; i < job_.timetable.evaluation_batches; ++i) {
      const GlobalBatch& batch = next_of(batches);
      sums += trainer_.evaluate(batch);
      position = batch.position;
    }
    record.losses = sums.means();
    record.samples = sums.samples;
    monitor_->add(record);
    return position;
  }

  void save() {
    const int64_t iteration = progress_.iteration;
    if (!save_folder_ || saved_iteration_ == iteration) return;
    const std::string where =
        fmt::format("at iteration {:7} to {}", iteration, save_folder_->path().string());
    monitor_->print("saving checkpoint " + where);
    const Json training{{"arguments", job_.arguments},
                        {"settings", settings_to_json(job_.settings)},
                        {"seq_length", job_.data.seq_length},
                        {"recipe", to_json(job_.recipe)},
                        {"progress", to_json(progress_)}};
    save_folder_->save(device_,
                       {.iteration = iteration,
                        .model = job_.trainer.model,
                        .training = training,
                        .tokenizer = job_.tokenizer ? &job_.tokenizer->files() : nullptr,
                        .weights = trainer_.weights().list(Holding::kOwned),
                        .optimizer_state = trainer_.optimizer().list_state(Holding::kOwned)});
    saved_iteration_ = iteration;
    monitor_->print("  successfully saved checkpoint " + where);
    save_folder_->prune(job_.retention);
  }

  World& world_;
  Device& device_;
  Job job_;
  Mesh mesh_;
  Progress progress_;
  Dataset dataset_;
  std::unique_ptr<BatchLoader> batches_;
  std::unique_ptr<BatchLoader> validation_batches_;
  Trainer trainer_;
  std::optional<SaveFolder> save_folder_;
  std::optional<Monitor> monitor_;
  std::optional<int64_t> saved_iteration_;
};

}  // namespace

void run_job(World& world, Device& device, Job job, std::optional<SaveFolder> save_folder) {
  Run(world, device, std::move(job), std::move(save_folder)).run();
}

}  // namespace megalith
