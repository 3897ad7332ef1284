// Which flags a resumed run inherits, and how an inherited flag is turned off.
#include <fmt/format.h>

#include <algorithm>

#include "config/options/options.h"

namespace megalith {
namespace {

/// Whether a run chose this value, as opposed to leaving the flag alone.
bool is_chosen(const Setting& setting) {
  return setting.source != kDefaultSource && setting.source != kDerivedSource &&
         setting.value != SettingValue() && setting.value != SettingValue(false);
}

}  // namespace

std::string negation_of(std::string_view flag) {
  constexpr std::string_view kNo = "--no-";
  return flag.starts_with(kNo) ? fmt::format("--{}", flag.substr(kNo.size()))
                               : fmt::format("{}{}", kNo, flag.substr(2));
}

void Options::on_resume(OnResume rule, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) flags_[index_of(name)].on_resume = rule;
}

void Options::alternatives(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    Words& others = flags_[index_of(name)].alternatives;
    others.insert(others.end(), names.begin(), names.end());
  }
}

bool Options::inherits(std::string_view name) const {
  return has(name) && at(name).on_resume == OnResume::kInherited;
}

Options::Flag* Options::negated_by(std::string_view word) {
  if (has(word)) return nullptr;
  const auto found = std::ranges::find_if(flags_, [&](const Flag& flag) {
    const bool is_per_job_toggle =
        flag.on_resume == OnResume::kPerJob && flag.arity == Arity::kNone && flag.has_effect;
    if (flag.on_resume != OnResume::kInherited && !is_per_job_toggle) return false;
    const std::string negation = negation_of(flag.name);
    return word == negation || word == with_hyphens(negation);
  });
  return found == flags_.end() ? nullptr : &*found;
}

void Options::turn_off(std::string_view name, const std::string& source) {
  Flag& flag = flags_[index_of(name)];
  flag.reset();
  flag.was_given = false;
  flag.was_turned_off = true;
  flag.source = source;
}

std::vector<Setting> Options::omitted(std::span<const Setting> run) const {
  const auto is_new = [&](const std::string& name) {
    const auto earlier = std::ranges::find(run, name, &Setting::name);
    return given(name) && (earlier == run.end() || !is_chosen(*earlier));
  };
  std::vector<Setting> found;
  for (const Setting& earlier : run) {
    if (!inherits(earlier.name) || earlier.source == kDerivedSource) continue;
    const Flag& flag = at(earlier.name);
    if (flag.was_given || flag.was_turned_off || std::ranges::any_of(flag.alternatives, is_new))
      continue;
    if (to_text(flag.value()) != to_text(earlier.value)) found.push_back(earlier);
  }
  return found;
}

void Options::inherit(const Setting& setting) {
  Flag& flag = flags_[index_of(setting.name)];
  const std::string text = to_text(setting.value);
  const auto* list = std::get_if<Words>(&setting.value);
  if (text.empty() || (flag.arity == Arity::kNone && text != "true")) {
    flag.reset();
  } else {
    flag.store(list != nullptr ? *list : Words{text});
  }
  flag.source = kCheckpointSource;
  flag.was_set = true;
}

}  // namespace megalith
