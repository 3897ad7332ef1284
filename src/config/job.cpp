#include "config/job.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "checkpoint/save_folder.h"
#include "config/flags/fp8.h"
#include "config/inheritance.h"
#include "models/hugging_face.h"
#include "models/lora.h"

namespace megalith {
namespace {

constexpr int64_t kStandInVocabulary = 1 << 16;

/// How PEFT would find the Hugging Face model that the run starts from. Empty if there is none.
std::string base_model_name(const OriginFlags& flags, const Origin& origin) {
  if (!origin.model || origin.model->is_checkpoint) return {};
  const Path& typed = flags.init_from.empty() ? flags.load : flags.init_from;
  return typed == origin.model->folder ? std::filesystem::absolute(typed).lexically_normal()
                                       : typed;
}

bool has_same_rope(const nn::AttentionSettings& one, const nn::AttentionSettings& other) {
  return one.rotary == other.rotary && one.window_rotary_base == other.window_rotary_base;
}

ModelConfigPtr model_of(const Options& options, const TrainFlags& flags, const Origin& origin,
                        int64_t seq_length) {
  const SavedModel* described = origin.described();
  ModelConfigPtr model;
  if (described == nullptr) {
    model = new_model(flags.model, origin.vocabulary, seq_length);
  } else {
    model = origin.model ? described->config : with_mup_flags(flags.model, *described->config);
    model = continued_model(options, flags.model, *model, described->folder.string());
  }
  if (origin.model && model->mtp.layers > origin.model->config->mtp.layers) {
    refuse("--mtp-num-layers {} cannot add layers to {}, which has weights for {}; leave it out",
           model->mtp.layers, origin.model->folder.string(), origin.model->config->mtp.layers);
  }
  if (model->lora.is_on() && !(origin.model && origin.model->config->lora.is_on())) {
    if (origin.optimizer) {
      refuse("--lora-rank cannot join the run in {}; add --finetune to start a new one from it",
             origin.model->folder.string());
    }
    model = with_new_adapters(*model, base_model_name(flags.origin, origin));
  }
  if (model->lora.is_on() && origin.model &&
      !has_same_rope(model->attention, origin.model->config->attention))
    model = with_changed_base(*model);
  if (seq_length > model->max_positions && model->positions != nn::Positions::kRelative) {
    refuse("{} {} must not be above --max-position-embeddings, which is {}",
           has_source(model->task().objective) ? "--encoder-seq-length or --decoder-seq-length"
                                               : "--seq-length",
           seq_length, model->max_positions);
  }
  return model;
}

/// Returns nothing if there is no checkpoint or it is corrupt.
std::optional<Checkpoint> latest_checkpoint_in(World& world, const Path& save) {
  const std::string folder = world.from_first([&]() -> std::string {
    try {
      return save.empty() ? Path() : find_checkpoint(save).value_or("");
    } catch (const DamageError&) {
      return {};
    }
  });
  return folder.empty() ? std::nullopt : open_unless_damaged(folder);
}

/// A job that only evaluates must not change whether the run is finished, whatever length it is
/// given and whichever checkpoint it loads.
bool leaves_run_paused(World& world, const Origin& origin, const Path& save, LoopSettings loop) {
  if (!std::exchange(loop.skips_training, false) || !origin.resumed) return false;
  const Checkpoint latest = latest_checkpoint_in(world, save).value_or(*origin.resumed);
  const Progress progress =
      progress_from(latest.training().value("progress", Json()), latest.folder().string());
  return has_work_left(latest, progress).value_or(!loop.is_over(progress));
}

void set_model(const Options& options, const TrainFlags& flags, const Origin& origin, Job& job) {
  job.trainer.model = model_of(options, flags, origin, job.trainer.seq_length);
  report_ignored_model_flags(options, flags.model, *job.trainer.model);
  if (const SavedModel* described = origin.described()) {
    job.generation_config = described->generation_config;
    if (!described->is_checkpoint && !options.given("--hidden-dropout"))
      check_dropout_is_supported(described->folder);
  }
  if (job.trainer.model->positions != nn::Positions::kLearned) {
    options.report_ignored({"--reset-position-ids"}, "without a learned position table");
    job.data.eod_rules.reset_positions = false;
  }
  if (origin.model)
    options.report_ignored(
        {"--init-method-std", "--no-adjust-init-range", "--zero-init-output-projections"},
        "with loaded weights");
}

/// Otherwise the layout and the batch sizes would be checked against the wrong number of ranks.
bool has_read_parallel_sizes(const Problems& problems) {
  return std::ranges::none_of(
      std::array{"--world-size", "--tensor-model-parallel-size", "--pipeline-model-parallel-size",
                 "--ds-sequence-parallel-size", "--context-parallel-size"},
      [&](const char* flag) { return problems.is_unread(flag); });
}

void set_layout(const Options& options, const TrainFlags& flags, int64_t ranks, Job& job) {
  job.trainer.layout =
      to_layout(flags.layout, *job.trainer.model, ranks, job.trainer.distillation.teacher.get());
  check_all({[&] { check_fp8(job.trainer); },
             [&] { set_recomputation(options, flags.recompute, job.trainer); }});
  report_ignored_layout_flags(options, job.trainer.layout);
}

void set_batch_sizes(const TrainFlags& flags, int64_t ranks, Job& job) {
  const int64_t data = data_ranks(flags.layout, ranks);
  job.batch_sizes = to_batch_sizes(flags.batch, data, job.data.seq_length);
  set_data_ranks(flags, data, job.data);
}

void set_start(const Options& options, const Origin& origin, Job& job) {
  if (origin.model) {
    job.start.folder = origin.model->folder;
    job.start.weights = origin.model->weights;
  }
  job.start.progress = origin.progress;
  job.start.damage = origin.damage;
  if (origin.resumed) job.start.lineage = origin.resumed->lineage();
  // Like the data order, dropout keeps the resumed run's seed.
  const DataPosition& position = origin.progress.training_data;
  if (position.samples > 0) job.trainer.seed = position.seed;
  report_ignored_origin_flags(options, origin);
}

}  // namespace

Job to_job(World& world, const Options& options, const TrainFlags& flags, const Origin& origin,
           Problems problems) {
  // A part that is refused keeps these values, which let the other parts be checked.
  Job job{.data = {.seq_length = flags.data.seq_length.value_or(1)},
          .batch_sizes = {flags.batch.global_size.value_or(1), 1, 1},
          .save_folder = flags.origin.save,
          .tokenizer = origin.tokenizer};
  problems.check([&] { job.data = to_data_settings(options, flags, origin); });
  job.trainer = {.precision = DType::kBF16,
                 .seq_length = std::max(job.data.seq_length, job.data.decoder_length),
                 .seed = job.data.seed,
                 .fp8 = flags.fp8};
  problems.check([&] { job.trainer.precision = flags.precision.type(); });
  const bool has_sizes = has_read_parallel_sizes(problems);
  if (problems.check([&] { set_model(options, flags, origin, job); })) {
    // A stand-in vocabulary would suit no teacher.
    if (origin.described() != nullptr || origin.tokenizer || flags.origin.tokenizer.vocab_size)
      problems.check(
          [&] { set_distillation(world, options, flags.distillation, origin.resumed, job); });
    if (has_sizes) problems.check([&] { set_layout(options, flags, world.size(), job); });
  }
  if (has_sizes) problems.check([&] { set_batch_sizes(flags, world.size(), job); });
  problems.check([&] { check_curriculum(options, flags.batch.curriculum, job.data.objective); });
  set_start(options, origin, job);
  problems.check([&] { set_recipe(options, flags.recipe, flags.batch, origin.optimizer, job); });
  const OffloadSettings& offload = job.trainer.layout.offload;
  problems.check([&] { check_offload(options, offload, job.recipe.optimizer.kind); });
  problems.check([&] {
    job.trainer.master_type =
        to_master_type(flags.recipe.optimizer, job.trainer.precision, offload.any());
  });
  problems.check([&] { set_run(options, flags.run, flags.batch, job); });
  if (job.trainer.model) problems.check([&] { set_sums(options, flags.sums, job); });
  problems.refuse_any();

  if (!flags.run.finds_lr) {
    const TaskModel model{*job.trainer.model, job.tokenizer.get(), job.data.seq_length};
    job.tasks = read_tasks(world, flags.run.tasks, model, "--eval-tasks");
  }
  if (origin.optimizer) {
    job.start.optimizer_state = origin.optimizer->optimizer_state(world);
    check_resumed_lr(flags.recipe, *origin.optimizer, job);
  }
  job.leaves_run_paused = leaves_run_paused(world, origin, job.save_folder, job.loop);
  return job;
}

void refuse_job(int64_t ranks, Options& options, const TrainFlags& flags, Problems problems) {
  World alone(static_cast<int>(ranks));
  OriginFlags unverified = flags.origin;
  unverified.verifies = false;
  Origin origin;
  if (!problems.check([&] { origin = find_origin(alone, unverified); }))
    refuse_job_without_origin(ranks, options, flags, problems);
  problems.check([&] { inherit_flags(options, origin); });
  to_job(alone, options, flags, origin, problems);
  fail("internal error: a job with problems was accepted");
}

void refuse_job_without_origin(int64_t ranks, const Options& options, const TrainFlags& flags,
                               const Problems& problems) {
  if (flags.origin.names_model() && !options.given("--hidden-size")) problems.refuse_any();
  World alone(static_cast<int>(ranks));
  to_job(alone, options, flags, {.vocabulary = kStandInVocabulary}, problems);
  fail("internal error: a job with problems was accepted");
}

}  // namespace megalith
