// Declares flags and reads back their values.
#include "config/options/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

namespace megalith {
namespace {

template <class Text>
SettingValue unless_empty(const Text& text) {
  return text.empty() ? SettingValue() : SettingValue(text);
}

/// Drops what Python allows and from_chars does not: blanks around a number, a plus sign before it,
/// and underscores between its digits.
std::string plain_number(std::string_view word) {
  word.remove_prefix(std::min(word.find_first_not_of(" \t"), word.size()));
  word = word.substr(0, word.find_last_not_of(" \t") + 1);
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  const auto is_digit = [&](size_t at) {
    return at < word.size() && std::isdigit(static_cast<unsigned char>(word[at])) != 0;
  };
  std::string plain;
  for (size_t at = 0; at < word.size(); ++at) {
    if (word[at] != '_' || !is_digit(at - 1) || !is_digit(at + 1)) plain += word[at];
  }
  return plain;
}

/// Nothing unless all of `digits` is one finite number.
template <class Number>
std::optional<Number> read_number(std::string_view digits) {
  Number number{};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end() || !std::isfinite(static_cast<double>(number)))
    return std::nullopt;
  return number;
}

}  // namespace

template <class Number>
Number parse_number(std::string_view flag, std::string_view word, Range range) {
  const std::string digits = plain_number(word);
  std::optional<Number> number = read_number<Number>(digits);
  if (!number && range.allows_float) {
    const std::optional<double> written = read_number<double>(digits);
    if (written) number = read_number<Number>(fmt::format("{:.17g}", *written));
  }
  if (!number) {
    refuse("{} takes {}, not '{}'", flag,
           std::is_integral_v<Number> ? "a whole number" : "a number", word);
  }
  const auto real = static_cast<double>(*number);
  if (real < range.least) refuse("{} must be at least {}, not {}", flag, range.least, word);
  if (real > range.most) refuse("{} must be at most {}, not {}", flag, range.most, word);
  return *number;
}

template int64_t parse_number(std::string_view, std::string_view, Range);
template double parse_number(std::string_view, std::string_view, Range);

Options::Options(std::string command, std::string summary, std::string example)
    : command_(std::move(command)), summary_(std::move(summary)), example_(std::move(example)) {}

void Options::section(std::string title, std::optional<OnResume> rule) {
  section_ = std::move(title);
  section_rule_ = rule.value_or(usual_rule_);
}

void Options::add_toggle(std::string name, bool& target, bool value, std::string help) {
  add_flag({.name = std::move(name),
            .arity = Arity::kNone,
            .help = std::move(help),
            .store = [&target, value](const Words&) { target = value; },
            .value = [&target, value] { return SettingValue(target == value); },
            .reset = reset_of(target)});
}

template <class Target>
void Options::add(std::string name, Target& target, Range range, std::string help) {
  using Number = typename decltype(std::optional(target))::value_type;
  auto store = [&target, name, range](const Words& words) {
    target = parse_number<Number>(name, words[0], range);
  };
  auto value = [&target, range] {
    // A default outside the range stands for "not given".
    const std::optional<Number> number = target;
    const bool is_set = number && static_cast<double>(*number) >= range.least;
    return is_set ? SettingValue(*number) : SettingValue();
  };
  Flag flag{.name = std::move(name), .placeholder = std::is_integral_v<Number> ? "N" : "X"};
  flag.help = std::move(help);
  flag.store = std::move(store);
  flag.value = std::move(value);
  flag.reset = reset_of(target);
  add_flag(std::move(flag));
}

template void Options::add(std::string, int64_t&, Range, std::string);
template void Options::add(std::string, double&, Range, std::string);
template void Options::add(std::string, std::optional<int64_t>&, Range, std::string);
template void Options::add(std::string, std::optional<double>&, Range, std::string);

void Options::add(std::string name, std::string& target, std::string help) {
  add_flag({.name = std::move(name),
            .placeholder = "TEXT",
            .help = std::move(help),
            .store = [&target](const Words& words) { target = words[0]; },
            .value = [&target] { return unless_empty(target); },
            .reset = reset_of(target)});
}

void Options::add(std::string name, Path& target, std::string help) {
  auto store = [&target, name](const Words& words) {
    // Usually an unset shell variable; continuing without the path could lose a run.
    if (words[0].empty()) refuse("{} was given an empty path", name);
    target = words[0];
  };
  add_flag({.name = std::move(name),
            .placeholder = "PATH",
            .help = std::move(help),
            .store = std::move(store),
            .value = [&target] { return unless_empty(target.string()); },
            .reset = reset_of(target)});
}

void Options::add(std::string name, std::vector<std::string>& target, std::string help) {
  add_flag({.name = std::move(name),
            .arity = Arity::kMany,
            .placeholder = "WORD...",
            .help = std::move(help),
            .store = [&target](const Words& words) { target = words; },
            .value = [&target] { return unless_empty(target); },
            .reset = reset_of(target)});
}

void Options::add_repeatable(std::string name, std::string placeholder, Words& target,
                             std::string help) {
  auto store = [&target](const Words& words) {
    target.insert(target.end(), words.begin(), words.end());
  };
  add_flag({.name = std::move(name),
            .arity = Arity::kMany,
            .placeholder = std::move(placeholder),
            .help = std::move(help),
            .store = std::move(store),
            .value = [&target] { return unless_empty(target); },
            .reset = reset_of(target)});
}

void Options::add_choice(std::string name, Words words, std::string help,
                         std::function<void(size_t)> choose, std::function<bool(size_t)> is_chosen,
                         std::function<void()> reset) {
  auto store = [name, words, choose = std::move(choose)](const Words& typed) {
    const auto found = std::ranges::find_if(words, [&](const std::string& word) {
      return strcasecmp(word.c_str(), typed[0].c_str()) == 0;
    });
    if (found == words.end()) {
      refuse("{} takes one of {}, not '{}'", name, fmt::join(words, ", "), typed[0]);
    }
    choose(found - words.begin());
  };
  // If several choices have the same value, the first is reported.
  auto value = [words, is_chosen = std::move(is_chosen)] {
    for (size_t i = 0; i < words.size(); ++i) {
      if (is_chosen(i)) return SettingValue(words[i]);
    }
    return SettingValue();
  };
  add_flag({.name = std::move(name),
            .placeholder = fmt::to_string(fmt::join(words, "|")),
            .help = std::move(help),
            .store = std::move(store),
            .value = std::move(value),
            .reset = std::move(reset)});
}

void Options::collect_values(std::string_view name, Words& values) {
  Flag& flag = flags_[index_of(name)];
  flag.arity = Arity::kMany;
  flag.store = [&values, store_one = flag.store](const Words& words) {
    for (const std::string& word : words) store_one({word});
    values = words;
  };
}

void Options::alias(std::string spelling, std::string_view name) {
  expect(!find(spelling), "each flag is declared once");
  flags_[index_of(name)].aliases.push_back(std::move(spelling));
}

void Options::no_effect(std::string name, Arity arity, std::string reason) {
  const char* placeholder = arity == Arity::kMany ? "X..." : "X";
  add_flag({.name = std::move(name),
            .arity = arity,
            .placeholder = arity == Arity::kNone ? "" : placeholder,
            .help = std::move(reason),
            .store = [](const Words&) {},
            .has_effect = false});
}

void Options::refused(std::string name, std::string reason) {
  add_flag({.name = std::move(name),
            .help = std::move(reason),
            .has_effect = false,
            .is_refused = true});
}

void Options::add_flag(Flag flag) {
  if (find(flag.name)) fail("internal error: {} is declared twice", flag.name);
  flag.section = section_;
  if (flag.has_effect) flag.on_resume = section_rule_;
  if (flag.has_effect && flag.arity != Arity::kNone) flag.default_text = to_text(flag.value());
  flags_.push_back(std::move(flag));
}

void Options::require(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) flags_[index_of(name)].is_required = true;
}

std::optional<size_t> Options::find(std::string_view name) const {
  const auto found = std::ranges::find_if(flags_, [&](const Flag& flag) {
    return flag.name == name || std::ranges::count(flag.aliases, name) > 0;
  });
  if (found == flags_.end()) return std::nullopt;
  return found - flags_.begin();
}

size_t Options::index_of(std::string_view name) const {
  const std::optional<size_t> index = find(name);
  if (!index) fail("internal error: {} is not declared", name);
  return *index;
}

std::vector<std::string_view> Options::names_in(std::string_view section) const {
  std::vector<std::string_view> names;
  for (const Flag& flag : flags_) {
    if (flag.section == section) names.push_back(flag.name);
  }
  return names;
}

std::string Options::label_of(const Flag& flag) {
  return flag.was_set ? fmt::format("{} ({})", flag.name, flag.source) : flag.name;
}

void Options::report_ignored(const std::vector<std::string_view>& names,
                             std::string_view when) const {
  Words ignored;
  for (const std::string_view name : names) {
    if (given(name)) ignored.push_back(label_of(at(name)));
  }
  if (reports_ignored_ && !ignored.empty() && problems_.empty())
    note("no effect {}: {}", when, fmt::join(ignored, " "));
}

std::string Options::with_sources(std::string_view message) const {
  std::string text(message);
  for (const Flag& flag : flags_) {
    if (!flag.was_set || !mentions_flag(message, flag.name)) continue;
    text += fmt::format("\n  {} comes from {}", flag.name,
                        flag.source != kCheckpointSource
                            ? flag.source
                            : fmt::format("the checkpoint; give it anew, or drop it with {}",
                                          negation_of(flag.name)));
  }
  return text;
}

std::vector<Setting> Options::settings() const {
  std::vector<Setting> all;
  for (const Flag& flag : flags_) {
    if (flag.has_effect) all.push_back({flag.name, flag.value(), flag.source});
  }
  return all;
}

Setting Options::setting(std::string_view name) const {
  const Flag& flag = at(name);
  return {flag.name, flag.has_effect ? flag.value() : SettingValue(), flag.source};
}

}  // namespace megalith
