#include "train/recipe.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_values.h"

namespace megalith {
namespace {

// These call `field(key, name, value)` for each setting that affects the run. `field` may change
// the value, and so which later settings are visited. Checkpoints store both the keys and the
// names.

template <class Field>
void for_fields(OptimizerSettings& optimizer, const Field& field) {
  using enum OptimizerKind;
  field(
      "optimizer", "--optimizer",
      JsonEnum<OptimizerKind>{optimizer.kind, {"adam", "sgd", "lamb", "lion", "adagrad", "muon"}});
  field("clip", "--clip-grad", optimizer.clip);
  const OptimizerKind kind = optimizer.kind;
  const bool is_muon = kind == kMuon;
  if (kind != kSgd && kind != kAdagrad) {
    field("beta1", is_muon ? "--muonadamw-beta1" : "--adam-beta1", optimizer.beta1);
    field("beta2", is_muon ? "--muonadamw-beta2" : "--adam-beta2", optimizer.beta2);
  }
  if (kind != kSgd && kind != kLion) {
    field("epsilon", is_muon ? "--muonadamw-eps" : "--adam-eps", optimizer.epsilon);
  }
  if (kind == kAdam || kind == kLamb) {
    field("corrects_bias", "bias correction (--no-bias-correction)", optimizer.corrects_bias);
  }
  if (kind == kAdam) field("l2_decay", "--adam-l2-decay", optimizer.has_l2_decay);
  if (kind == kSgd) field("momentum", "--sgd-momentum", optimizer.momentum);
  if (kind == kLamb) {
    field("least_trust", "--lamb-min-trust", optimizer.min_trust_ratio);
    field("most_trust", "--lamb-max-trust", optimizer.max_trust_ratio);
    field("epsilon_inside_root", "--lamb-eps-inside-sqrt", optimizer.has_epsilon_inside_root);
  }
  if (is_muon) {
    field("momentum", "--muon-momentum", optimizer.momentum);
    field("nesterov", "--muon-nesterov", optimizer.is_nesterov);
    field("newton_schulz_steps", "--muon-ns-steps", optimizer.newton_schulz_steps);
  }
  if (optimizer.qk_clip.is_on) {
    field("qk_clip_threshold", "--qk-clip-threshold", optimizer.qk_clip.threshold);
    field("qk_clip_alpha", "--qk-clip-alpha", optimizer.qk_clip.alpha);
  }
}

JsonEnum<DecayShape> by_name(DecayShape& shape) {
  return {shape, {"exponential", "linear", "cosine", "minus_sqrt"}};
}

template <class Field>
void for_fields(LrSchedule& schedule, const Field& field) {
  field("decay_style", "--lr-decay-style",
        JsonEnum<DecayStyle>{schedule.style,
                             {"constant", "linear", "cosine", "inverse-square-root", "WSD",
                              "infinite-cosine", "infinite-inv-square-root"}});
  field("peak_rate", "--lr", schedule.max_lr);
  field("warmup_tokens", "--lr-warmup-tokens", schedule.warmup_tokens);
  field("warmup_samples", "the warm-up in samples (--lr-warmup-iters or --lr-warmup-samples)",
        schedule.warmup_samples);
  if (schedule.style == DecayStyle::kConstant) {
    field("cooldown_fraction", "the cool-down (--lr_constant_plus_cooldown_frac)",
          schedule.cooldown_fraction);
  }
  if (!schedule.decays()) return;
  field("floor_rate", "--min-lr", schedule.min_lr);
  field("decay_tokens", "--lr-decay-tokens", schedule.decay_tokens);
  if (schedule.decay_tokens == 0) {
    field("decay_samples",
          "the decay in samples (--lr-decay-iters or --lr-decay-samples, or else --train-iters or "
          "--train-samples)",
          schedule.decay_samples);
  }
  if (schedule.style == DecayStyle::kWsd) {
    field("wsd_samples", "WSD's decay in samples (--lr-wsd-decay-iters or --lr-wsd-decay-samples)",
          schedule.wsd_samples);
    field("wsd_style", "--lr-wsd-decay-style", by_name(schedule.wsd_shape));
  }
  if (!schedule.has_plateau()) return;
  field("plateau_rate", "--constant-lr", schedule.plateau.lr);
  field("descent_fraction", "--lr-cooldown-fraction", schedule.plateau.descent_fraction);
  field("plateau_fraction", "--lr-constant-fraction", schedule.plateau.fraction);
  if (schedule.style == DecayStyle::kInfiniteInverseSquareRoot) {
    field("timescale", "--timescale", schedule.plateau.timescale);
  }
}

template <class Field>
void for_fields(DeepSpeedSchedule& schedule, const Field& field) {
  using Kind = DeepSpeedSchedule::Kind;
  field("deepspeed_scheduler", "--ds-scheduler",
        JsonEnum<Kind>{schedule.kind, {"none", "WarmupLR", "WarmupDecayLR", "WarmupCosineLR"}});
  if (schedule.kind == Kind::kNone) return;
  field("warmup_type", "--warmup-type",
        JsonEnum<DeepSpeedSchedule::WarmupType>{schedule.warmup_type, {"log", "linear"}});
  field("warmup_steps", "--warmup-num-steps", schedule.warmup_steps);
  field("peak_rate", "the highest rate (--warmup-max-lr or --lr)", schedule.max_lr);
  field("start_rate", "the first rate (--warmup-min-lr or --warmup-min-ratio)", schedule.start);
  if (schedule.kind == Kind::kWarmup) return;
  field("floor_rate", "the last rate (--warmup-min-lr or --cos-min-ratio)", schedule.end);
  field("total_steps", "--total-num-steps", schedule.total_steps);
}

template <class Field>
void for_fields(WeightDecay& decay, const Field& field) {
  field("weight_decay_style", "--weight-decay-incr-style",
        JsonEnum<WeightDecay::Style>{decay.style, {"constant", "linear", "cosine"}});
  const bool is_ramp = decay.style != WeightDecay::Style::kConstant;
  field("weight_decay", is_ramp ? "--end-weight-decay" : "--weight-decay", decay.end);
  if (!is_ramp) return;
  field("start_weight_decay", "--start-weight-decay", decay.start);
  field("weight_decay_samples",
        "the weight decay's ramp in samples (--train-iters or --train-samples)", decay.samples);
}

template <class Field>
void for_fields(Cooldown& cooldown, const Field& field) {
  field("cooldown_iterations", "--cooldown-iters", cooldown.iterations);
  field("cooldown_style", "--cooldown-style", by_name(cooldown.shape));
  field("cooldown_min_lr", "--cooldown-min-lr", cooldown.min_lr);
  field("cooldown_first", "the steps before the cooldown", cooldown.first);
  field("cooldown_last_iteration", "the cooldown's last iteration", cooldown.last_iteration);
  field("cooldown_start_lr", "the cooldown's first learning rate", cooldown.start_lr);
  field("cooldown_start_decoupled_lr", "the cooldown's first decoupled learning rate",
        cooldown.start_decoupled_lr);
}

template <class Field>
void for_fields(Recipe& recipe, const Field& field) {
  for_fields(recipe.optimizer, field);
  for_fields(recipe.deepspeed_schedule, field);
  if (!recipe.follows_deepspeed()) for_fields(recipe.schedule, field);
  for_fields(recipe.weight_decay, field);
  if (recipe.decoupled) {
    field("decoupled_lr", "--decoupled-lr", recipe.decoupled->max_lr);
    field("decoupled_min_lr", "--decoupled-min-lr", recipe.decoupled->min_lr);
  }
  if (recipe.cooldown) for_fields(*recipe.cooldown, field);
}

template <class Value>
void read_stored_value(const Json& stored, Value& value, std::string_view key,
                       std::string_view checkpoint) try {
  read_value(stored, value);
} catch (const Json::exception& error) {
  refuse("the {} in {} is damaged: {}", key, checkpoint, reason_of(error));
}

}  // namespace

double Recipe::learning_rate(const SchedulePosition& position) const {
  if (sweep) return sweep->learning_rate(position);
  if (cooldown) return cooldown->start_lr * cooldown->factor(position);
  return follows_deepspeed() ? deepspeed_schedule.learning_rate(position)
                             : schedule.learning_rate(position);
}

double Recipe::decoupled_lr(const SchedulePosition& position) const {
  if (!decoupled) return learning_rate(position);
  const double ratio = schedule.max_lr > 0 ? decoupled->max_lr / schedule.max_lr : 0;
  if (sweep) return ratio * learning_rate(position);
  if (cooldown) return cooldown->start_decoupled_lr * cooldown->factor(position);
  LrSchedule own = schedule;
  own.max_lr = decoupled->max_lr;
  own.min_lr = decoupled->min_lr;
  own.plateau.lr *= ratio;
  return own.learning_rate(position);
}

Json to_json(const Recipe& recipe) {
  Json json;
  Recipe copy = recipe;
  for_fields(copy, [&](const char* key, const char*, const auto& value) { json[key] = value; });
  return json;
}

std::vector<Setting> recipe_settings(const Recipe& recipe) {
  std::vector<Setting> settings;
  Recipe copy = recipe;
  for_fields(copy, [&]<class Value>(const char*, const char* name, const Value& value) {
    if constexpr (std::is_arithmetic_v<Value>) {
      settings.push_back({name, value});
    } else {
      settings.push_back({name, Json(value).get<std::string>()});
    }
  });
  return settings;
}

std::map<std::string, std::string> recipe_names(const Recipe& recipe) {
  std::map<std::string, std::string> names;
  Recipe copy = recipe;
  for_fields(copy, [&](const char* key, const char* name, const auto&) { names[key] = name; });
  return names;
}

Recipe stored_recipe(Recipe fallback, const Json& saved, std::string_view checkpoint) {
  fallback.decoupled = saved.contains("decoupled_lr") ? std::optional(DecoupledLr()) : std::nullopt;
  fallback.cooldown = saved.contains("cooldown_first") ? std::optional(Cooldown()) : std::nullopt;
  for_fields(fallback, [&](std::string_view key, const char*, auto&& value) {
    if (const auto stored = saved.find(key); stored != saved.end())
      read_stored_value(*stored, value, key, checkpoint);
  });
  return fallback;
}

Recipe resume_recipe(const Recipe& from_flags, const Json& saved, RecipeSource source,
                     std::string_view checkpoint) {
  Recipe recipe = from_flags;
  for_fields(recipe, [&](std::string_view key, const char* name, auto&& value) {
    const Json asked = value;
    const auto stored = saved.find(key);
    if (stored == saved.end() || *stored == asked) return;
    if (key == "optimizer") {
      refuse("{} is {}, but {} holds the state of {}; add --finetune to take its weights alone",
             name, asked.dump(), checkpoint, stored->dump());
    }
    if (source == RecipeSource::kFlags) return;
    if (source == RecipeSource::kBothAlike) {
      refuse(
          "{} is {}, but {} has {}; add --override-opt_param-scheduler to follow the flags, or "
          "--use-checkpoint-opt_param-scheduler to follow the checkpoint{}",
          name, asked.dump(), checkpoint, stored->dump(),
          key.starts_with("decay_")
              ? "; to decay from the learning rate that the run has reached, give --cooldown-iters"
              : "");
    }
    note("{} is {}, from the checkpoint", name, stored->dump());
    read_stored_value(*stored, value, key, checkpoint);
  });
  return recipe;
}

}  // namespace megalith
