#include "config/flags/param_groups.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "device/dry_device.h"
#include "models/lora.h"
#include "models/registry.h"

namespace megalith {
namespace {

/// One use of --param-group.
struct GroupFlag {
  std::string glob;
  std::optional<double> lr_scale;
  std::optional<double> weight_decay;
  std::optional<bool> is_frozen;

  bool matches(const std::string& name) const {
    return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  }
};

GroupFlag parse_group(const std::string& text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon + 1 == text.size())
    refuse("--param-group takes GLOB:SETTING, as in 'embedding.*:frozen', not '{}'", text);
  GroupFlag group{text.substr(0, colon)};
  for (const auto part : std::views::split(std::string_view(text).substr(colon + 1), ',')) {
    const std::string_view setting(part.begin(), part.end());
    const auto number = [&] {
      const size_t equals = setting.find('=');
      return parse_number<double>(fmt::format("--param-group's {}", setting.substr(0, equals)),
                                  setting.substr(equals + 1), kNonNegativeFloat);
    };
    if (setting.starts_with("lr_scale=")) {
      group.lr_scale = number();
    } else if (setting.starts_with("weight_decay=")) {
      group.weight_decay = number();
    } else if (setting == "frozen" || setting == "trained") {
      group.is_frozen = setting == "frozen";
    } else {
      refuse(
          "--param-group {}: a setting is lr_scale=X, weight_decay=X, frozen or trained, not '{}'",
          text, setting);
    }
  }
  return group;
}

/// For each setting, the last group that gives it decides.
GroupFlag merge_groups(const std::vector<GroupFlag>& groups, const std::string& name) {
  GroupFlag merged;
  for (const GroupFlag& group : groups) {
    if (!group.matches(name)) continue;
    if (group.lr_scale) merged.lr_scale = group.lr_scale;
    if (group.weight_decay) merged.weight_decay = group.weight_decay;
    if (group.is_frozen) merged.is_frozen = group.is_frozen;
  }
  return merged;
}

/// LoRA freezes all but the adapters, unless a group says otherwise.
bool is_frozen(const GroupFlag& merged, const std::string& name, bool has_lora) {
  return merged.is_frozen.value_or(has_lora && !nn::is_lora_parameter(name));
}

/// Table 8 of "Tensor Programs V", for a model that is `width` times as wide as its base. Muon's
/// update has a spectral norm that grows with the root of the width.
UpdateRule mup_rule(const ParameterSpec& spec, OptimizerKind optimizer, double width) {
  const bool is_hidden =
      spec.decays && spec.name.ends_with(".weight") && spec.name != "head.weight";
  if (optimizer == OptimizerKind::kSgd) return {.lr_scale = is_hidden ? 1 : width};
  if (!is_hidden) return {};
  if (optimizer == OptimizerKind::kMuon && !spec.is_table)
    return {.lr_scale = 1 / std::sqrt(width)};
  return {.lr_scale = 1 / width, .epsilon_scale = 1 / width};
}

std::vector<std::string> parameter_names(const EngineSettings& settings) {
  DryDevice device({});
  const Model model = build_model(device, *settings.model, {.longest = 1});
  std::vector<std::string> names;
  for (const Unit& unit : model.units) {
    if (unit.role != ParameterRole::kTrained) continue;
    for (const Parameter& parameter : unit.parameters()) names.push_back(parameter.spec().name);
  }
  return names;
}

void check_groups(const std::vector<GroupFlag>& groups, const std::vector<std::string>& names) {
  for (const GroupFlag& group : groups) {
    if (std::ranges::any_of(names, [&](const std::string& name) { return group.matches(name); }))
      continue;
    refuse("--param-group '{}' matches no parameter; it must match whole names, such as {}",
           group.glob, fmt::join(names | std::views::take(8), ", "));
  }
}

/// Records which parameters are frozen, and whether a LoRA run also trains its base model.
void set_frozen(const std::vector<GroupFlag>& groups, Job& job) {
  const std::vector<std::string> names = parameter_names(job.trainer);
  check_groups(groups, names);
  const bool has_lora = job.trainer.model->lora.is_on();
  bool trains_any = false;
  bool trains_base = false;
  for (const std::string& name : names) {
    const bool is_trained = !is_frozen(merge_groups(groups, name), name, has_lora);
    job.start.progress.set_frozen(name, !is_trained);
    trains_any |= is_trained;
    trains_base |= is_trained && !nn::is_lora_parameter(name);
  }
  if (!trains_any)
    refuse("--param-group freezes every parameter; add a group such as 'head.*:trained'");
  if (has_lora && trains_base) job.trainer.model = with_changed_base(*job.trainer.model);
}

}  // namespace

void add_param_group_flag(Options& options, std::vector<std::string>& groups) {
  options.add_repeatable(
      "--param-group", "GLOB:SETTING[,SETTING]", groups,
      "Settings for the parameters whose names in a checkpoint match the glob: lr_scale=X, "
      "weight_decay=X, frozen or trained. It can be repeated, and later settings override earlier "
      "ones.");
}

void set_update_rules(const std::vector<std::string>& texts, Job& job) {
  std::vector<GroupFlag> groups;
  std::ranges::transform(texts, std::back_inserter(groups), parse_group);
  const Progress& progress = job.start.progress;
  const bool has_lora = job.trainer.model->lora.is_on();
  if (has_lora && job.recipe.optimizer.qk_clip.is_on) {
    refuse(
        "--qk-clip and --optimizer muonclip scale weights that --lora-rank freezes; leave out "
        "--qk-clip, and use --optimizer muon in place of muonclip");
  }
  if (has_lora || !groups.empty() || !progress.frozen_since.empty()) set_frozen(groups, job);
  const OptimizerKind optimizer = job.recipe.optimizer.kind;
  const double width = job.trainer.model->mup.width_multiplier(job.trainer.model->hidden);
  if (width != 1 && optimizer == OptimizerKind::kLamb)
    refuse("--use-mup has no rule for --optimizer lamb; use adam, muon, lion or sgd");
  job.trainer.update_rules = [groups, has_lora, optimizer, width, missed = progress.missed_updates,
                              decouples = job.recipe.decoupled.has_value()](
                                 const ParameterSpec& spec) -> std::optional<UpdateRule> {
    const GroupFlag group = merge_groups(groups, spec.name);
    if (is_frozen(group, spec.name, has_lora)) return std::nullopt;
    UpdateRule rule = mup_rule(spec, optimizer, width);
    if (decouples && (spec.name == "embedding.words" || spec.name == "head.weight"))
      rule = {.has_decoupled_lr = true};
    rule.lr_scale *= group.lr_scale.value_or(1);
    rule.weight_decay = group.weight_decay;
    if (missed.contains(spec.name)) rule.missed_updates = missed.at(spec.name);
    return rule;
  };
}

}  // namespace megalith
