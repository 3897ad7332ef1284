// The final value of each flag in a job, and its source.
#include "config/job.h"

#include <fmt/format.h>

#include <algorithm>

#include "config/megatron/model_flags.h"

namespace megalith {
namespace {

/// Replaces a setting by its final value. One that changes gets this resolver's source.
class Resolver {
 public:
  Resolver(std::vector<Setting>& settings, std::string source)
      : settings_(settings), source_(std::move(source)) {}

  void operator()(const std::string& name, const SettingValue& value) const {
    const auto setting = std::ranges::find(settings_, name, &Setting::name);
    if (setting == settings_.end()) return settings_.push_back({name, value, source_});
    if (to_text(setting->value) != to_text(value)) *setting = {name, value, source_};
  }

 private:
  std::vector<Setting>& settings_;
  std::string source_;
};

/// Whether it was given or inherited.
bool has_value(const Options& options, std::string_view flag) {
  return options.setting(flag).value != SettingValue();
}

template <class Enum>
std::string word_for(Enum value, std::initializer_list<const char*> words) {
  return std::data(words)[static_cast<size_t>(value)];
}

void resolve_samples(const Resolver& resolve, const DataSettings& data) {
  resolve("--seq-length", data.seq_length);
  if (data.decoder_length > 0) resolve("--decoder-seq-length", data.decoder_length);
  if (!packs_documents(data.objective)) resolve("--mask-prob", data.noise.mask_probability);
}

/// What a resumed run keeps, whatever its flags say.
void resolve_order(const Resolver& resolve, const Job& job) {
  resolve("--seed", static_cast<int64_t>(job.trainer.seed));
  resolve("--data-order", word_for(job.data.order, {"stream", "megatron"}));
}

void resolve_run(const Resolver& resolve, const Job& job) {
  const BatchSizes& sizes = job.batch_sizes;
  const Layout& layout = job.trainer.layout;
  resolve("--micro-batch-size", sizes.micro);
  resolve("--global-batch-size", sizes.global);
  resolve("--gradient-accumulation-steps", sizes.global / sizes.micro / sizes.data_ranks);
  resolve("--train-iters", job.loop.iterations);
  resolve("data-parallel ranks", sizes.data_ranks);
  resolve("--zero-stage", layout.zero_stage);
  resolve("--offload-optimizer", word_for(layout.offload.optimizer, {"", "cpu", "nvme"}));
  resolve("--sequence-parallel", layout.sequence_parallel);
  resolve("--enable-zbh1-pipeline", layout.zero_bubble);
  resolve("--enable-eager-1f1b", layout.eager_1f1b);
  resolve("--recompute-granularity",
          word_for(layout.recomputation.granularity, {"", "selective", "full"}));
  resolve("--recompute-num-layers", layout.recomputation.layers);
  if (job.trainer.sums == GradientSums::kReproducible) resolve("--portable-dropout", true);
  resolve("--log-interval", job.monitor.log_interval);
  resolve("--metrics-file", job.monitor.metrics_file.string());
  resolve("--wandb-project", job.monitor.wandb.project);
  if (job.tokenizer) resolve("--tokenizer-type", job.tokenizer->files().type);
}

/// A setting that several flags decide together is named by a phrase, with those flags in brackets.
void resolve_recipe(const Resolver& resolve, const Options& options, const Job& job) {
  for (const auto& [name, value, source] : recipe_settings(job.recipe)) {
    if (name == "--decoupled-min-lr" && !job.recipe.schedule.decays()) continue;
    if (name == "--optimizer") continue;  // The recipe has only its rule: lion, for sophiag.
    const bool is_flag = name.starts_with("--");
    if (is_flag && to_text(value) == "0" && to_text(options.setting(name).value).empty()) continue;
    resolve(name.substr(0, name.find(" (")), value);
  }
  if (job.recipe.follows_deepspeed()) return;
  const bool counts_iterations = has_value(options, "--train-iters");
  const auto unit = static_cast<double>(counts_iterations ? job.batch_sizes.global : 1);
  const LrSchedule& schedule = job.recipe.schedule;
  const std::string suffix = counts_iterations ? "iters" : "samples";
  if (schedule.warmup_tokens == 0) resolve("--lr-warmup-" + suffix, schedule.warmup_samples / unit);
  if (schedule.decays() && schedule.decay_tokens == 0) {
    resolve("--lr-decay-" + suffix, schedule.decay_samples / unit);
  }
}

}  // namespace

std::vector<Setting> effective_settings(const Options& options, const Origin& origin,
                                        const Job& job) {
  std::vector<Setting> settings = options.settings();
  const bool is_imported =
      origin.model && origin.model->folder == to_text(options.setting("--init-from").value);
  for (const auto& [name, value, source] : model_settings(*job.trainer.model)) {
    const Resolver resolve(settings, is_imported           ? "--init-from"
                                     : origin.model        ? kCheckpointSource
                                     : origin.architecture ? "--model-config"
                                                           : source);
    resolve(name, value);
  }
  const bool has_length =
      has_value(options, "--seq-length") || has_value(options, "--encoder-seq-length");
  resolve_samples({settings, has_length ? kDerivedSource : kCheckpointSource}, job.data);
  resolve_order({settings, kCheckpointSource}, job);
  // Later jobs inherit this length, as they would have inherited the one that it replaces.
  if (job.recipe.cooldown && has_value(options, "--train-iters"))
    Resolver(settings, "--cooldown-iters")("--train-iters", job.loop.iterations);
  // They also inherit this very checkpoint, even if the teacher's own run continues.
  if (const Path& teacher = job.start.teacher_folder; !teacher.empty())
    Resolver(settings, options.setting("--load-teacher").source)("--load-teacher",
                                                                 teacher.string());
  resolve_run({settings, kDerivedSource}, job);
  const bool follows_checkpoint =
      origin.optimizer && options.given("--use-checkpoint-opt_param-scheduler");
  resolve_recipe({settings, follows_checkpoint ? kCheckpointSource : kDerivedSource}, options, job);
  return settings;
}

void add_chosen_device(std::vector<Setting>& settings, const DeviceSettings& chosen) {
  const Resolver resolve(settings, kDerivedSource);
  resolve("--device", std::string(name_of(chosen.kind.value())));
  resolve("--threads", chosen.threads);
}

}  // namespace megalith
