#include "config/train_flags.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "config/foreign_flags.h"
#include "config/tokenizer_flags.h"
#include "config/world_flags.h"

namespace megalith {
namespace {

void add_run_flags(Options& options, TrainFlags& flags) {
  options.section("Run");
  options.add("--seq-length", flags.seq_length, kSize,
              "Tokens in a sample. Required, unless a checkpoint gives it.");
  add_batch_flags(options, flags.batch);
  options.add("--seed", flags.seed, kPositive,
              "Decides the initial weights, the order of the data and dropout.");
  add_precision_flags(options, flags.precision);
  options.add("--eval-interval", flags.timetable.evaluation_interval, kPositive,
              "Iterations between validations.");
  options.add("--eval-iters", flags.timetable.evaluation_batches, kNotNegative,
              "Global batches in one validation; 0 for none.");
  options.add("--log-interval", flags.monitor.log_interval, kPositive,
              "Iterations between log lines.");
  options.add("--metrics-file", flags.monitor.metrics_file,
              "JSON Lines, one for each iteration. Default: metrics.jsonl in the --save folder.");
}

void add_checkpoint_flags(Options& options, TrainFlags& flags) {
  options.section("Checkpoints");
  options.add("--save", flags.origin.save,
              "The folder for checkpoints. One is always saved at the end.");
  options.add("--save-interval", flags.timetable.save_interval, kPositive,
              "Iterations between checkpoints.");
  options.add("--keep-last", flags.retention.last, kPositive,
              "Removes all but this many checkpoints.");
  options.add("--keep-every", flags.retention.every, kPositive,
              "Spares those whose iteration is a multiple of this.");
  options.add("--load", flags.origin.load,
              "Resumes from a --save folder or one checkpoint. The run's own --save folder may "
              "still be empty.");
  options.toggle("--finetune", flags.origin.finetune,
                 "Takes only the weights from --load, and starts at iteration 0.");
  options.add("--init-from", flags.origin.init_from,
              "Starts with the architecture, weights and tokenizer of a Hugging Face folder, "
              "unless --load finds a checkpoint.");
  options.add("--exit-interval", flags.timetable.exit_interval, kPositive,
              "Saves and pauses when the iteration is a multiple of this.");
  options.add("--exit-duration-in-mins", flags.timetable.exit_minutes, kNotNegative,
              "Saves and pauses after the first iteration that ends this long after the launch.");
}

int64_t seq_length_of(const TrainFlags& flags, const Origin& origin) {
  const bool is_known = !flags.seq_length && origin.model;
  return required(is_known ? origin.model->seq_length : flags.seq_length, "--seq-length");
}

DecoderSettings model_of(const TrainFlags& flags, const Origin& origin, int64_t seq_length) {
  const DecoderSettings model =
      origin.model
          ? continued_model(flags.model, origin.model->settings, origin.model->folder.string())
          : new_model(flags.model, origin.vocabulary, seq_length);
  if (seq_length > model.max_positions) {
    refuse("--seq-length {} must not be above --max-position-embeddings, which is {}", seq_length,
           model.max_positions);
  }
  return model;
}

/// A length in samples counts on from where the run stands, as its batches may have had other
/// sizes.
int64_t iterations_of(const BatchFlags& flags, const BatchSizes& sizes, const Progress& progress) {
  if (!flags.samples) return required(flags.iterations, "--train-iters");
  return progress.iteration + sizes.batches_between(progress.training_data.samples, *flags.samples);
}

void set_outputs(const Options& options, const TrainFlags& flags, Job& job) {
  job.save_folder = flags.origin.save;
  job.retention = flags.retention;
  job.monitor = flags.monitor;
  if (job.save_folder.empty()) {
    options.report_idle({"--save-interval", "--keep-last", "--keep-every"}, "without --save");
    return;
  }
  if (!job.retention.last) options.report_idle({"--keep-every"}, "without --keep-last");
  if (job.monitor.metrics_file.empty())
    job.monitor.metrics_file = job.save_folder / "metrics.jsonl";
}

}  // namespace

void add_train_flags(Options& options, TrainFlags& flags, bool needs_data) {
  add_run_flags(options, flags);
  add_model_flags(options, flags.model);
  add_data_flags(options, flags.data);
  add_tokenizer_flags(options, flags.origin.tokenizer);
  add_recipe_flags(options, flags.recipe);
  add_layout_flags(options, flags.layout);
  options.add("--audit-interval", flags.timetable.audit_interval, kPositive,
              "Iterations between checks that all copies of a tensor have the same bits.");
  add_recompute_flags(options, flags.recompute);
  add_checkpoint_flags(options, flags);
  add_device_flags(options, flags.device);
  add_backend_flag(options, flags.backend);
  add_foreign_flags(options);
  if (needs_data) options.require({"--data-path"});
}

DataSettings to_data_settings(const TrainFlags& flags, const Origin& origin) {
  DataSettings data = to_data_settings(flags.data);
  data.seed = flags.seed;
  data.seq_length = seq_length_of(flags, origin);
  data.vocabulary_size = origin.vocabulary;
  if (origin.tokenizer) {
    data.eod = origin.tokenizer->eod();
    data.tokenizer_fingerprint = origin.tokenizer->stamp().fingerprint;
  }
  return data;
}

Progress starting_progress(const Origin& origin) {
  if (!origin.resumed) return {};
  return progress_from(origin.resumed->training().at("progress"),
                       origin.resumed->folder().string());
}

Job to_job(World& world, const Options& options, const TrainFlags& flags, const Origin& origin) {
  Job job{.data = to_data_settings(flags, origin),
          .timetable = flags.timetable,
          .tokenizer = origin.tokenizer};
  job.trainer = {.model = model_of(flags, origin, job.data.seq_length),
                 .precision = flags.precision.type(),
                 .seq_length = job.data.seq_length,
                 .seed = job.data.seed};
  Layout& layout = job.trainer.layout;
  layout = to_layout(flags.layout, job.trainer.model, world.size());
  layout.recomputation = to_recomputation(options, flags.recompute);
  report_idle_layout_flags(options, layout);
  if (job.trainer.model.positions != Positions::kLearned) {
    options.report_idle({"--reset-position-ids"}, "without a learned position table");
    job.data.eod_rules.reset_positions = false;
  }
  if (origin.model) options.report_idle({"--init-method-std"}, "with loaded weights");
  if (job.timetable.evaluation_batches == 0)
    options.report_idle({"--eval-interval"}, "with --eval-iters 0");
  job.batch_sizes = to_batch_sizes(flags.batch, layout.mesh.data);
  set_outputs(options, flags, job);
  job.recipe = to_recipe(options, flags.recipe, flags.batch, job.batch_sizes.global);
  job.loss_scaling = to_loss_scaling(options, flags.recipe, job.trainer.precision);

  const RecipeSource source = to_recipe_source(flags.recipe);
  if (origin.model) job.start = {origin.model->folder, origin.model->weights};
  if (const std::optional<Checkpoint>& resumed = origin.resumed) {
    job.recipe = resume_recipe(job.recipe, resumed->training().at("recipe"), source,
                               resumed->folder().string());
    job.start.optimizer_state = resumed->optimizer_state(world);
    job.start.progress = starting_progress(origin);
    // Dropout keeps the run's seed, as the data does.
    const DataPosition& position = job.start.progress.training_data;
    if (position.samples > 0) job.trainer.seed = position.seed;
  }
  job.timetable.iterations = iterations_of(flags.batch, job.batch_sizes, job.start.progress);
  return job;
}

}  // namespace megalith
