// Sets flags from the command line, flag files and other sources.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <deque>

#include "base/limits.h"
#include "base/strings.h"
#include "config/options/options.h"

namespace megalith {
namespace {

constexpr const char* kCommandLine = "command line";

bool is_flag(std::string_view word) {
  return word.starts_with("--") && word.substr(0, word.find('=')).find(' ') == std::string::npos;
}

/// " in @FILE", or nothing for the command line.
std::string place_of(std::string_view source) {
  return source == kCommandLine ? "" : fmt::format(" in {}", source);
}

/// A file with more than this is probably not a file of flags.
constexpr size_t kMaxProblems = 100;

}  // namespace

std::string with_hyphens(std::string flag) {
  std::ranges::replace(flag, '_', '-');
  return flag;
}

/// The arguments that remain to be parsed.
class Options::PendingWords {
 public:
  struct Entry {
    std::string text;
    std::string source;
    int level = 0;  ///< The nesting depth of flag files.
  };

  explicit PendingWords(std::span<const std::string> arguments) {
    for (const std::string& argument : arguments) words_.push_back({argument, kCommandLine});
  }

  bool empty() const { return words_.empty(); }
  bool has_value() const { return !empty() && !is_flag(words_.front().text); }

  Entry take() {
    Entry word = std::move(words_.front());
    words_.pop_front();
    return word;
  }

  /// Expands `@file` for as long as it is the next argument.
  void open_files() {
    while (!empty() && words_.front().text.starts_with('@')) {
      const auto [name, source, level] = take();
      if (++files_ > kMaxFlagFiles || level >= kMaxFlagFileDepth)
        refuse("{} includes itself, or too many other files", name);
      std::vector<std::string> inner = read_flag_file(name.substr(1));
      words_read_ += std::ssize(inner);
      if (words_read_ > kMaxArguments)
        refuse("with {}, the files of flags have more than {} words", name, kMaxArguments);
      for (; !inner.empty(); inner.pop_back())
        words_.push_front({std::move(inner.back()), name, level + 1});
    }
  }

  /// Appends the arguments up to the next flag to `list`.
  void take_list(std::vector<std::string>& list) {
    for (open_files(); has_value(); open_files()) list.push_back(take().text);
  }

 private:
  std::deque<Entry> words_;
  int files_ = 0;
  int64_t words_read_ = 0;
};

std::optional<size_t> Options::find_abbreviated(std::string_view name) const {
  if (!allows_abbreviations_ || !name.starts_with("--") || name.size() == 2) return std::nullopt;
  Words matches;
  for (const Flag& flag : flags_) {
    if (flag.name.starts_with(name)) matches.push_back(flag.name);
  }
  if (matches.empty()) return std::nullopt;
  // A new flag such as --input-format must not take --inp away from --input.
  std::ranges::sort(matches);
  if (!matches.back().starts_with(matches.front())) {
    refuse("{} is ambiguous: {}", name, fmt::join(matches, " or "));
  }
  return find(matches.front());
}

std::optional<size_t> Options::find_typed(std::string_view name) const {
  if (const std::optional<size_t> index = find(name)) return index;
  for (size_t index = 0; index < flags_.size(); ++index) {
    if (with_hyphens(flags_[index].name) == name) return index;
  }
  return find_abbreviated(name);
}

Options::Flag& Options::find_or_refuse(std::string_view name, std::string_view source) {
  if (const auto index = find_typed(name)) {
    Flag& flag = flags_[*index];
    if (flag.is_refused) refuse("{}{}: {}", flag.name, place_of(source), flag.help);
    typed_.emplace_back(name);
    return flag;
  }
  Words known;
  for (const Flag& flag : flags_) {
    if (flag.name.ends_with('*') && name.starts_with(flag.name.substr(0, flag.name.size() - 1)))
      refuse("{:.200}{}: {}", name, place_of(source), flag.help);
    known.push_back(flag.name);
    known.insert(known.end(), flag.aliases.begin(), flag.aliases.end());
  }
  const Words meant = suggest(name, known);
  const std::string problem = fmt::format(
      "unknown {} {:.200}{}{}", name.starts_with('-') ? "flag" : "argument", name, place_of(source),
      did_you_mean(meant, fmt::format("see megalith {} --help", command_)));
  if (meant.size() != 1 || at(meant.front()).is_refused) refuse("{}", problem);
  // Continuing with the one flag that was meant keeps its absence from causing further problems.
  problems_.add(problem);
  typed_.push_back(meant.front());
  return flags_[index_of(meant.front())];
}

/// The flag that takes this positional argument, or null. A lone "-" is a path: standard input.
Options::Flag* Options::positional_flag_for(std::string_view word) {
  if (word.starts_with('-') && word != "-") return nullptr;
  const auto taker = std::ranges::find(flags_, true, &Flag::takes_positional);
  return taker == flags_.end() ? nullptr : &*taker;
}

Problems Options::try_parse(std::span<const std::string> arguments) {
  PendingWords pending(arguments);
  Words paths;  // The positional arguments.
  for (pending.open_files(); !pending.empty(); pending.open_files()) {
    const size_t earlier = problems_.size();
    try {
      parse_flag(pending, paths);
    } catch (const InputError& error) {
      if (problems_.size() == earlier) problems_.add(error.what());  // One for each flag.
      Words its_values;
      pending.take_list(its_values);
    }
    if (problems_.size() == kMaxProblems) problems_.refuse_any();
  }
  for (const auto& hook : hooks_) problems_.check([&] { hook(*this); });
  finish_parsing();
  return problems_;
}

/// The values of a flag. `words` has the one that was joined to it with "=", if any.
Options::Words Options::take_values(const Flag& flag, Words words, PendingWords& pending) {
  if (flag.arity == Arity::kMany) {
    pending.take_list(words);
    return words;
  }
  const bool is_optional = flag.ignores_value || !flag.bare_value.empty();
  // A required value may start with @, as a prompt might, so no file is expanded in its place.
  if (is_optional) pending.open_files();
  if (words.empty() && (is_optional || flag.arity == Arity::kOne) && pending.has_value())
    words.push_back(pending.take().text);
  if (words.empty() && !flag.bare_value.empty()) return {flag.bare_value};
  if (words.empty() || !flag.ignores_value) return words;
  list_as_ignored(fmt::format("the '{}' after {}", words[0], flag.name));
  return {};
}

/// Takes the next flag with its values.
void Options::parse_flag(PendingWords& pending, Words& paths) {
  const auto [argument, source, level] = pending.take();
  const size_t equals = argument.find('=');
  const std::string name = argument.substr(0, equals);
  Words words;
  if (equals != std::string::npos) words.push_back(argument.substr(equals + 1));
  if (name == "--help" || argument == "-h") throw HelpRequest{help(words.empty() ? "" : words[0])};
  if (const Flag* negated = negated_by(argument)) return turn_off(negated->name, source);
  Flag* const taker = positional_flag_for(argument);
  Flag& flag = taker != nullptr ? *taker : find_or_refuse(name, source);
  words = taker != nullptr ? Words{argument} : take_values(flag, std::move(words), pending);
  try {
    if (flag.arity == Arity::kNone && !words.empty()) refuse("{} takes no value", flag.name);
    if (flag.arity != Arity::kNone && words.empty()) refuse("{} needs a value", flag.name);
    if (flag.takes_positional) {
      if (flag.arity == Arity::kOne && !paths.empty())
        refuse("{} takes one path, not also {}", command_, words[0]);
      paths.insert(paths.end(), words.begin(), words.end());
    }
    flag.store(flag.takes_positional ? paths : words);
  } catch (const InputError& error) {
    problems_.mark_unread(flag.name);
    refuse("{}{}", error.what(), place_of(source));
  }
  flag.was_given = true;
  flag.was_turned_off = false;
  flag.source = source;
}

void Options::finish_parsing() {
  Words missing;
  Words ignored;
  for (const Flag& flag : flags_) {
    if (flag.is_required && !flag.was_given) missing.push_back(flag.name);
    if (flag.was_given && !flag.has_effect) ignored.push_back(label_of(flag));
  }
  problems_.check([&] {
    if (missing.empty()) return;
    refuse("{} needs {}; see megalith {} --help", command_, fmt::join(missing, ", "), command_);
  });
  ignored.insert(ignored.end(), ignored_settings_.begin(), ignored_settings_.end());
  if (!ignored.empty() && problems_.empty()) note("no effect here: {}", fmt::join(ignored, " "));
}

void Options::store_from(Flag& flag, const std::string& word, const std::string& source) {
  try {
    if (flag.is_refused) refuse("{}", flag.help);
    flag.store({word});
  } catch (const InputError& error) {
    refuse("{}: {}", source, error.what());
  }
}

void Options::set(std::string_view name, const std::string& word, const std::string& source) {
  Flag& flag = flags_[index_of(name)];
  const Setting before = setting(name);
  const bool is_off = (flag.arity == Arity::kNone || flag.is_refused) && word == "false";
  if (flag.was_turned_off && !is_off) {
    refuse("{} ({}) contradicts {}, which gives {}; leave one of them out", negation_of(flag.name),
           before.source, source, word);
  }
  if (!is_off) store_from(flag, word, source);
  if (!flag.was_given) {
    // A toggle that is turned off is not given, but its source is worth knowing.
    flag.was_turned_off = is_off;
    flag.was_given = flag.was_set = !is_off;
    flag.source = source;
  } else if (flag.has_effect && (is_off || flag.value() != before.value)) {
    const std::string value = flag.arity == Arity::kNone ? "" : " " + to_text(before.value);
    refuse("{}{} ({}) contradicts {}, which {}; give it once, or the same in both", flag.name,
           value, before.source, source, is_off ? "turns that flag off" : "gives " + word);
  } else if (!is_off) {
    flag.source += " and " + source;
    flag.was_set = true;
  }
}

bool Options::differs(std::string_view name, const std::string& word) {
  Flag& flag = flags_[index_of(name)];
  const bool is_off = flag.arity == Arity::kNone && word == "false";
  if (flag.was_turned_off) return !is_off;
  if (!flag.was_given || !flag.has_effect) return false;
  if (flag.arity == Arity::kNone) return is_off;
  const SettingValue given_value = flag.value();
  try {
    flag.store({word});
  } catch (const InputError&) {
    return true;
  }
  const bool is_other = flag.value() != given_value;
  flag.store({to_text(given_value)});
  return is_other;
}

void Options::set_default(std::string_view name, const std::string& word,
                          const std::string& source) {
  Flag& flag = flags_[index_of(name)];
  if (flag.was_given) return;
  store_from(flag, word, source);
  flag.source = source;
  flag.was_set = true;
}

}  // namespace megalith
