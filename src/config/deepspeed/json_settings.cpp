#include "config/deepspeed/json_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/strings.h"

namespace megalith {
namespace {

std::string word_of(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_float()) {
    const double number = value;
    const bool is_whole = number == std::trunc(number) && std::abs(number) < 0x1p63;
    if (is_whole) return fmt::to_string(static_cast<int64_t>(number));
  }
  return to_json_line(value);
}

std::optional<bool> boolean_of(const Json& value) {
  const std::string word = word_of(value);
  if (word == "true" || word == "True" || word == "1") return true;
  if (word == "false" || word == "False" || word == "0") return false;
  return std::nullopt;
}

bool has_enabled_part(const Json& object) {
  if (const auto enabled = object.find("enabled"); enabled != object.end()) {
    return boolean_of(*enabled) != false;
  }
  return std::ranges::any_of(
      object, [](const Json& part) { return part.is_object() && has_enabled_part(part); });
}

/// JSON has no comments, so people write them as keys, which DeepSpeed ignores.
bool is_comment(std::string_view key) {
  return key.starts_with('_') || key.starts_with('#') || key.starts_with("//") ||
         key.starts_with("comment") || key == "$schema";
}

std::string last_name_of(const std::string& path) { return path.substr(path.rfind('.') + 1); }

}  // namespace

JsonSettings::JsonSettings(Options& options, const Path& path, bool is_overridable)
    : options_(options),
      file_(path.string()),
      root_(std::make_shared<Json>(parse_hjson(read_settings_file(path), file_))),
      is_overridable_(is_overridable) {
  for (const Setting& setting : options.settings()) {
    if (options.given(setting.name) || options.is_turned_off(setting.name))
      typed_.insert(setting.name);
  }
}

std::string JsonSettings::path_of(Key key) const {
  return section_.empty() ? std::string(key) : fmt::format("{}.{}", section_, key);
}

std::string JsonSettings::source_of(Key key) const {
  return fmt::format("{} in {}", path_of(key), file_);
}

void JsonSettings::refuse_key(Key key, std::string_view problem) const {
  refuse("{} {}", source_of(key), problem);
}

const Json* JsonSettings::find(const std::string& path) const {
  std::string steps = "/" + path;
  std::ranges::replace(steps, '.', '/');
  const Json::json_pointer pointer(steps);
  return root_->contains(pointer) && !root_->at(pointer).is_null() ? &root_->at(pointer) : nullptr;
}

bool JsonSettings::has(Key key) const { return find(path_of(key)) != nullptr; }

bool JsonSettings::holds_boolean(Key key) const {
  return has(key) && find(path_of(key))->is_boolean();
}

void JsonSettings::section(std::string path) {
  section_ = std::move(path);
  is_active_ = true;
  if (section_.empty()) return;
  sections_.insert(section_);
  known_.insert(section_);
  if (const Json* object = find(section_); object != nullptr && !object->is_object()) {
    refuse("{} in {} must be an object, not {}", section_, file_, to_json_line(*object));
  }
}

const Json* JsonSettings::take(Key key) {
  const std::string path = path_of(key);
  known_.insert(path);
  const Json* value = find(path);
  if (value == nullptr || *value == "auto") return nullptr;
  if (is_active_) return value;
  ignored_.insert(path);
  return nullptr;
}

std::optional<std::string> JsonSettings::word(Key key) {
  const Json* value = take(key);
  if (value == nullptr) return std::nullopt;
  if (value->is_structured()) refuse_key(key, "takes one value, not " + to_json_line(*value));
  return word_of(*value);
}

std::optional<bool> JsonSettings::boolean(Key key) {
  const Json* value = take(key);
  if (value == nullptr) return std::nullopt;
  if (!boolean_of(*value)) refuse_key(key, "takes true or false, not " + to_json_line(*value));
  return boolean_of(*value);
}

void JsonSettings::list(Key key, size_t length) {
  const Json* value = take(key);
  if (value == nullptr || (value->is_array() && value->size() == length)) return;
  refuse_key(key, fmt::format("takes a list of {}, not {}", length, to_json_line(*value)));
}

std::vector<std::string> JsonSettings::keys() const {
  std::vector<std::string> names;
  if (const Json* object = find(section_)) {
    for (const auto& [key, value] : object->items()) {
      if (!is_comment(key)) names.push_back(key);
    }
  }
  return names;
}

bool JsonSettings::is_typed(std::string_view flag) const {
  return typed_.contains(flag) && options_.given(flag);
}

/// Empty if the key is absent or a section.
std::string JsonSettings::value_after(std::string_view prefix, Key key) const {
  const Json* value = find(path_of(key));
  return value == nullptr || value->is_object() ? "" : fmt::format("{}{}", prefix, word_of(*value));
}

void JsonSettings::list_as_overridden(Key key, std::string_view outcome) {
  overrides_.push_back(fmt::format("{}{} {}", path_of(key), value_after(" ", key), outcome));
}

void JsonSettings::yield_to(Key key, std::string_view flag) {
  const Setting setting = options_.setting(flag);
  std::string typed = options_.is_turned_off(flag) ? negation_of(flag) : std::string(flag);
  if (options_.given(flag) && !std::holds_alternative<bool>(setting.value))
    typed += " " + to_text(setting.value);
  if (is_overridable_) return list_as_overridden(key, "gives way to " + typed);
  options_.problems().add(fmt::format(
      "{} ({}) contradicts {}{}; give it once, or the same in both, or let the flags win with "
      "--override-deepspeed-config",
      typed, setting.source, source_of(key), value_after(", which is ", key)));
}

void JsonSettings::set(Key key, std::string_view flag, const std::string& value) {
  if (typed_.contains(flag) && options_.differs(flag, value)) return yield_to(key, flag);
  options_.problems().check([&] { options_.set(flag, value, source_of(key)); });
}

void JsonSettings::map(Key key, std::string_view flag) {
  if (const auto value = word(key)) set(key, flag, *value);
}

void JsonSettings::map_list(Key key, std::string_view flag) {
  const Json* value = take(key);
  if (value == nullptr) return;
  if (!value->is_array()) refuse_key(key, "takes a list, not " + to_json_line(*value));
  std::vector<std::string> items;
  for (const Json& item : *value) items.push_back(word_of(item));
  set(key, flag, fmt::to_string(fmt::join(items, ",")));
}

void JsonSettings::map_toggle(Key key, std::string_view flag, bool is_negated) {
  if (const auto value = boolean(key)) set(key, flag, *value != is_negated ? "true" : "false");
}

void JsonSettings::exclude(Key key, std::string_view flag) {
  if (!options_.given(flag)) return options_.turn_off(flag, source_of(key));
  if (is_typed(flag)) return yield_to(key, flag);
  const Setting given = options_.setting(flag);
  refuse("{} {} ({}) contradicts {}, which is {}; leave one of them out", flag,
         to_text(given.value), given.source, source_of(key), word(key).value_or(""));
}

void JsonSettings::set_default(Key key, std::string_view flag, const std::string& value) {
  if (is_active_ && !has(key))
    options_.set_default(flag, value, "the default of " + source_of(key));
}

void JsonSettings::ignore(Keys keys) {
  for (const Key key : keys) {
    known_.insert(path_of(key));
    if (has(key)) ignored_.insert(path_of(key));
  }
}

void JsonSettings::unsupported(Keys keys, std::string_view advice) {
  for (const Key key : keys) {
    const Json* value = take(key);
    if (value == nullptr) continue;
    if (value->is_object() ? has_enabled_part(*value) : boolean_of(*value) != false) {
      options_.problems().check([&] {
        refuse_key(key,
                   fmt::format("is not supported; {}", advice.empty() ? "leave it out" : advice));
      });
    }
    if (value->is_object()) ignore({key});
  }
}

void JsonSettings::unsupported_if_present(Keys keys) {
  for (const Key key : keys) {
    if (take(key) != nullptr) refuse_key(key, "is not supported; leave it out");
  }
}

/// The nearest key of the same section, or else one that was put into the wrong section.
std::string JsonSettings::hint_for(const std::string& prefix, const std::string& key) const {
  std::vector<std::string> neighbours;
  for (const std::string& path : known_) {
    if (path == prefix + last_name_of(path)) neighbours.push_back(last_name_of(path));
  }
  std::vector<std::string> meant = suggest(key, neighbours);
  for (const std::string& path : known_) {
    if (meant.empty() && last_name_of(path) == last_name_of(key)) meant.push_back(path);
  }
  return did_you_mean(meant, fmt::format("the valid keys are {}", fmt::join(neighbours, ", ")));
}

void JsonSettings::check_known(const Json& object, const std::string& prefix) const {
  for (const auto& [key, value] : object.items()) {
    if (is_comment(key)) continue;
    const std::string path = prefix + key;
    if (key.find('.') != std::string::npos || !known_.contains(path)) {
      options_.problems().add(
          fmt::format("unknown key {} in {}{}", path, file_, hint_for(prefix, key)));
    } else if (sections_.contains(path)) {
      check_known(value, path + ".");
    }
  }
}

void JsonSettings::finish() {
  check_known(*root_, "");
  for (const std::string& line : overrides_) note("overridden in {}: {}", file_, line);
  if (overrides_.empty())
    options_.report_ignored({"--override-deepspeed-config"}, "where the flags and the JSON agree");
  if (!ignored_.empty())
    options_.list_as_ignored(fmt::format("{} (in {})", fmt::join(ignored_, " "), file_));
}

}  // namespace megalith
