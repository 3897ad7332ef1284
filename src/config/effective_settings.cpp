#include "config/effective_settings.h"

#include <fmt/format.h>

#include <algorithm>

namespace megalith {
namespace {

/// Lays final values over the table's. Those that differ get this resolver's source.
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

void resolve_sizes(const Resolver& resolve, const ModelSettings& model) {
  resolve("--num-layers", model.layers);
  if (model.has_two_stacks()) resolve("--decoder-num-layers", model.decoder_layers);
  resolve("--hidden-size", model.hidden);
  resolve("--num-attention-heads", model.heads.queries);
  resolve("--num-key-value-heads", model.heads.key_values);
  resolve("--kv-channels", model.heads.size);
  resolve("--ffn-hidden-size", model.mlp_width);
  resolve("--max-position-embeddings", model.max_positions);
  resolve("--vocab-size", model.vocabulary);
}

void resolve_form(const Resolver& resolve, const ModelSettings& model) {
  resolve("--model", std::string(name_of(model.family)));
  resolve("--model-form", form_names().at(static_cast<size_t>(model.form)));
  resolve("--normalization", word_for(model.norm, {"layernorm", "rmsnorm"}));
  resolve("--layernorm-epsilon", model.norm_epsilon);
  resolve("--swiglu", model.activation == Activation::kSwiglu);
  resolve("--geglu", model.activation == Activation::kGeglu);
  resolve("--relu", model.activation == Activation::kRelu);
  resolve("--squared-relu", model.activation == Activation::kSquaredRelu);
  resolve("--disable-bias-linear", !model.has_biases);
  resolve("--add-qkv-bias", model.has_qkv_biases);
  resolve("--qk-layernorm", model.has_head_norms);
  resolve("--apply-residual-connection-post-layernorm", model.has_normed_residual);
  resolve("--untie-embeddings-and-output-weights", !model.is_tied);
  resolve("--hidden-dropout", model.hidden_dropout);
  resolve("--attention-dropout", model.attention_dropout);
  resolve("--init-method-std", model.start_deviation);
  resolve("--make-vocab-size-divisible-by", model.vocabulary_multiple);
}

void resolve_positions(const Resolver& resolve, const ModelSettings& model) {
  if (model.window > 0) resolve("--sliding-window", model.window);
  if (model.positions == Positions::kNone) resolve("--no-position-embedding", true);
  if (model.positions == Positions::kRelative) {
    resolve("--relative-attention-num-buckets", model.relative.buckets);
    resolve("--relative-attention-max-distance", model.relative.max_distance);
  }
  resolve("--use-rotary-position-embeddings", model.positions == Positions::kRotary);
  if (model.positions != Positions::kRotary) return;
  resolve("--rotary-position-embeddings-theta", model.rotary.base);
  resolve("--rotary-percent", model.rotary.fraction);
  resolve("--rotary-angles", name_of(model.rotary.angles));
  resolve("--use-rope-scaling", model.rotary.scaling.has_value());
  if (model.rotary.scaling) resolve("--rope-scaling-factor", model.rotary.scaling->factor);
}

void resolve_experts(const Resolver& resolve, const ExpertSettings& experts) {
  if (!experts.any()) return;
  resolve("--topk", experts.top_k);
  resolve("--moe-dropless", experts.is_dropless);
  resolve("--mlp-type", experts.is_residual ? "residual" : "standard");
  resolve("--moe-loss-coeff", experts.balance_weight);
  if (!experts.has_capacity()) return;
  resolve("--moe-train-capacity-factor", experts.training_capacity);
  resolve("--moe-eval-capacity-factor", experts.evaluation_capacity);
  resolve("--moe-min-capacity", experts.least_capacity);
}

void resolve_samples(const Resolver& resolve, const DataSettings& data) {
  resolve("--seq-length", data.seq_length);
  if (data.decoder_length > 0) resolve("--decoder-seq-length", data.decoder_length);
  if (data.objective != Objective::kNextToken) resolve("--mask-prob", data.noise.mask_probability);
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
  resolve("--sequence-parallel", layout.shards_tokens);
  resolve("--enable-zbh1-pipeline", layout.zero_bubble);
  resolve("--recompute-granularity",
          word_for(layout.recomputation.granularity, {"", "selective", "full"}));
  resolve("--recompute-num-layers", layout.recomputation.layers);
  resolve("--metrics-file", job.monitor.metrics_file.string());
  resolve("--wandb-project", job.monitor.wandb.project);
  if (job.tokenizer) resolve("--tokenizer-type", job.tokenizer->files().type);
}

/// What several flags decide together has a phrase for its name, with those flags in brackets.
void resolve_recipe(const Resolver& resolve, const Options& options, const Job& job) {
  for (const auto& [name, value, source] : recipe_settings(job.recipe)) {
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
  const auto source_or = [&](const char* otherwise) {
    if (!origin.model) return otherwise;
    return origin.model->folder == to_text(options.setting("--init-from").value)
               ? "--init-from"
               : kCheckpointSource;
  };
  const ModelSettings& model = job.trainer.model;
  resolve_sizes({settings, source_or(kDerivedSource)}, model);
  resolve_form({settings, source_or(kDefaultSource)}, model);
  resolve_positions({settings, source_or(kDefaultSource)}, model);
  resolve_experts({settings, source_or(kDefaultSource)}, model.experts);
  const bool has_length =
      has_value(options, "--seq-length") || has_value(options, "--encoder-seq-length");
  resolve_samples({settings, has_length ? kDerivedSource : kCheckpointSource}, job.data);
  resolve_order({settings, kCheckpointSource}, job);
  resolve_run({settings, kDerivedSource}, job);
  const bool follows_checkpoint =
      origin.optimizer && options.given("--use-checkpoint-opt_param-scheduler");
  resolve_recipe({settings, follows_checkpoint ? kCheckpointSource : kDerivedSource}, options, job);
  return settings;
}

void add_chosen_device(std::vector<Setting>& settings, const DeviceSettings& chosen) {
  const Resolver resolve(settings, kDerivedSource);
  resolve("--device", chosen.kind == DeviceKind::kCpu ? "cpu" : "cuda");
  resolve("--threads", chosen.threads);
}

std::string settings_text(const std::vector<Setting>& settings) {
  std::string text = fmt::format("{:-^59}\n", " arguments ");
  for (const auto& [name, value, source] : settings) {
    if (to_text(value).empty() || (value == SettingValue(false) && source == kDefaultSource))
      continue;
    text += fmt::format("  {:.<48} {}  [{}]\n", name + " ", to_text(value), source);
  }
  return text + fmt::format("{:-^59}\n", " end of arguments ");
}

}  // namespace megalith
