#include "config/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <sstream>

#include "base/error.h"
#include "base/spelling.h"

namespace megalith {
namespace {

constexpr size_t kHelpWidth = 100;

bool is_flag(std::string_view word) {
  return word.starts_with("--") && word.substr(0, word.find('=')).find(' ') == std::string::npos;
}

/// Breaks text into lines that each start with `indent`.
std::string wrap(const std::string& text, std::string_view indent) {
  std::string wrapped;
  std::string line;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (!line.empty() && indent.size() + line.size() + word.size() >= kHelpWidth) {
      wrapped += fmt::format("{}{}\n", indent, std::exchange(line, ""));
    }
    line += line.empty() ? word : " " + word;
  }
  return fmt::format("{}{}{}\n", wrapped, indent, line);
}

}  // namespace

template <class Number>
Number parse_number(std::string_view flag, std::string_view word, Range range) {
  const std::string_view digits = word.starts_with('+') ? word.substr(1) : word;
  Number number{};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  const auto real = static_cast<double>(number);
  if (error != std::errc() || end != digits.end() || !std::isfinite(real)) {
    refuse("{} takes {}, not '{}'", flag,
           std::is_integral_v<Number> ? "a whole number" : "a number", word);
  }
  if (real < range.least) refuse("{} must be at least {}, not {}", flag, range.least, word);
  if (real > range.most) refuse("{} must be at most {}, not {}", flag, range.most, word);
  return number;
}

template int64_t parse_number(std::string_view, std::string_view, Range);
template double parse_number(std::string_view, std::string_view, Range);

Options::Options(std::string command, std::string summary, std::string example)
    : command_(std::move(command)), summary_(std::move(summary)), example_(std::move(example)) {}

void Options::section(std::string title) { section_ = std::move(title); }

void Options::toggle(std::string name, bool& target, std::string help, bool value) {
  add_flag({.name = std::move(name),
            .arity = Arity::kNone,
            .help = std::move(help),
            .store = [&target, value](const Words&) { target = value; }});
}

template <class Number, class Target>
void Options::add_number(std::string name, Target& target, Range range, std::string help) {
  // A default outside the range stands for "not given".
  const std::optional<Number> start = target;
  const bool has_default = start && static_cast<double>(*start) >= range.least;
  auto store = [&target, name, range](const Words& words) {
    target = parse_number<Number>(name, words[0], range);
  };
  Flag flag{.name = std::move(name), .placeholder = std::is_integral_v<Number> ? "N" : "X"};
  if (has_default) flag.default_text = fmt::to_string(*start);
  flag.help = std::move(help);
  flag.store = std::move(store);
  add_flag(std::move(flag));
}

void Options::add(std::string name, int64_t& target, Range range, std::string help) {
  add_number<int64_t>(std::move(name), target, range, std::move(help));
}

void Options::add(std::string name, double& target, Range range, std::string help) {
  add_number<double>(std::move(name), target, range, std::move(help));
}

void Options::add(std::string name, std::optional<int64_t>& target, Range range, std::string help) {
  add_number<int64_t>(std::move(name), target, range, std::move(help));
}

void Options::add(std::string name, std::optional<double>& target, Range range, std::string help) {
  add_number<double>(std::move(name), target, range, std::move(help));
}

void Options::add(std::string name, std::string& target, std::string help) {
  add_flag({.name = std::move(name),
            .placeholder = "TEXT",
            .default_text = target,
            .help = std::move(help),
            .store = [&target](const Words& words) { target = words[0]; }});
}

void Options::add(std::string name, Path& target, std::string help) {
  auto store = [&target, name](const Words& words) {
    // Usually an unset shell variable; going on without the path could lose a run.
    if (words[0].empty()) refuse("{} was given an empty path", name);
    target = words[0];
  };
  add_flag({.name = std::move(name),
            .placeholder = "PATH",
            .default_text = target.string(),
            .help = std::move(help),
            .store = std::move(store)});
}

void Options::add(std::string name, std::vector<std::string>& target, std::string help) {
  add_flag({.name = std::move(name),
            .arity = Arity::kMany,
            .placeholder = "WORD...",
            .default_text = fmt::format("{}", fmt::join(target, " ")),
            .help = std::move(help),
            .store = [&target](const Words& words) { target = words; }});
}

void Options::add_choice(std::string name, Words words, std::string default_word, std::string help,
                         std::function<void(size_t)> store) {
  std::string placeholder = fmt::format("{}", fmt::join(words, "|"));
  auto choose = [name, words = std::move(words), store = std::move(store)](const Words& given) {
    const auto found = std::ranges::find(words, given[0]);
    if (found == words.end()) {
      refuse("{} takes one of {}, not '{}'", name, fmt::join(words, ", "), given[0]);
    }
    store(found - words.begin());
  };
  add_flag({.name = std::move(name),
            .placeholder = std::move(placeholder),
            .default_text = std::move(default_word),
            .help = std::move(help),
            .store = std::move(choose)});
}

void Options::no_effect(std::string name, bool takes_value, std::string reason) {
  add_flag({.name = std::move(name),
            .arity = takes_value ? Arity::kOne : Arity::kNone,
            .placeholder = takes_value ? "X" : "",
            .help = "No effect: " + std::move(reason),
            .store = [](const Words&) {},
            .has_effect = false});
}

void Options::refused(std::string name, std::string reason) {
  add_flag({.name = std::move(name), .help = std::move(reason), .is_refused = true});
}

void Options::add_flag(Flag flag) {
  expect(!find(flag.name), "each flag is declared once");
  flag.section = section_;
  flags_.push_back(std::move(flag));
}

void Options::require(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) flags_.at(find(name).value()).is_required = true;
}

bool Options::given(std::string_view name) const { return flags_.at(find(name).value()).was_given; }

void Options::report_idle(std::initializer_list<std::string_view> names,
                          std::string_view when) const {
  Words idle;
  for (const std::string_view name : names) {
    if (given(name)) idle.emplace_back(name);
  }
  if (!idle.empty()) note("no effect {}: {}", when, fmt::join(idle, " "));
}

std::optional<size_t> Options::find(std::string_view name) const {
  const auto found = std::ranges::find(flags_, name, &Flag::name);
  if (found == flags_.end()) return std::nullopt;
  return found - flags_.begin();
}

Options::Flag& Options::find_or_refuse(std::string_view name) {
  if (const auto index = find(name)) {
    Flag& flag = flags_[*index];
    if (flag.is_refused) refuse("{}: {}", name, flag.help);
    return flag;
  }
  Words known;
  for (const Flag& flag : flags_) known.push_back(flag.name);
  const std::string hint = suggest(name, known);
  refuse("unknown {} {}{}", name.starts_with('-') ? "flag" : "argument", name,
         hint.empty() ? fmt::format("; see megalith {} --help", command_) : hint);
}

void Options::parse(std::span<const std::string> arguments) {
  for (size_t next = 0; next < arguments.size();) {
    const std::string& argument = arguments[next++];
    if (argument == "--help" || argument == "-h") throw HelpRequest{help()};
    const size_t equals = argument.find('=');
    Flag& flag = find_or_refuse(std::string_view(argument).substr(0, equals));
    Words words;
    if (equals != std::string::npos) words.push_back(argument.substr(equals + 1));
    const auto wants_more = [&] {
      return flag.arity == Arity::kMany || (flag.arity == Arity::kOne && words.empty());
    };
    while (next < arguments.size() && !is_flag(arguments[next]) && wants_more()) {
      words.push_back(arguments[next++]);
    }
    if (flag.arity == Arity::kNone && !words.empty()) refuse("{} takes no value", flag.name);
    if (flag.arity != Arity::kNone && words.empty()) refuse("{} needs a value", flag.name);
    flag.store(words);
    flag.was_given = true;
  }
  finish_parsing();
}

void Options::finish_parsing() const {
  Words missing;
  Words idle;
  for (const Flag& flag : flags_) {
    if (flag.is_required && !flag.was_given) missing.push_back(flag.name);
    if (flag.was_given && !flag.has_effect) idle.push_back(flag.name);
  }
  if (!missing.empty()) {
    refuse("{} needs {}; see megalith {} --help", command_, fmt::join(missing, ", "), command_);
  }
  if (!idle.empty()) note("no effect here: {}", fmt::join(idle, " "));
}

std::string Options::help() const {
  std::string text = fmt::format("Usage: megalith {} [flags]\n\n{}\nExample:\n  {}\n", command_,
                                 wrap(summary_, ""), example_);
  std::string_view section;
  for (const Flag& flag : flags_) {
    if (flag.is_refused) continue;
    if (flag.section != section) text += fmt::format("\n{}:\n", section = flag.section);
    std::string sentence = flag.help;
    if (flag.is_required) {
      sentence += " Required.";
    } else if (!flag.default_text.empty()) {
      sentence += fmt::format(" Default: {}.", flag.default_text);
    }
    text += fmt::format("  {}{}{}\n{}", flag.name, flag.placeholder.empty() ? "" : " ",
                        flag.placeholder, wrap(sentence, "      "));
  }
  return text;
}

}  // namespace megalith
