// A command's option table: each flag's name, default, range and help text in one place.
//
// It parses as Megatron does: `--flag value` or `--flag=value`, the last of a repeated flag wins,
// and a list takes arguments up to the next flag. Unlike Megatron, it also takes a flag that has
// underscores with hyphens in their place. `@file` expands to the arguments in that file.
//
// A flag writes directly to its target, which must outlive the table and whose initial value is the
// default. The table records where each value came from.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/setting.h"
#include "config/options/problems.h"

namespace megalith {

/// The closed interval in which a number must lie.
struct Range {
  double least = -std::numeric_limits<double>::max();
  double most = std::numeric_limits<double>::max();
  bool allows_float = false;  ///< Whether a whole number may also be written as 1000.0 or 1e3.
};

inline constexpr Range kPositive{.least = 1};
inline constexpr Range kNotNegative{.least = 0};
inline constexpr Range kFraction{.least = 0, .most = 1};

/// Far above any practical value, but low enough that multiplying two sizes cannot overflow.
inline constexpr Range kSize{.least = 1, .most = 1 << 30};
inline constexpr Range kRankCounts{.least = 1, .most = 1 << 20};

/// Far above any practical value, but representable in fp32.
inline constexpr Range kNonNegativeFloat{.least = 0, .most = 1e30};
inline constexpr Range kPositiveFloat{.least = 1e-30, .most = 1e30};

/// How many values follow a flag.
enum class Arity { kNone, kOne, kMany };

/// What happens to a flag that is omitted when a run is resumed.
enum class OnResume {
  /// It keeps the run's value (config/job.h). `--no-FLAG` takes it back to its default.
  kInherited,
  /// The value is part of the checkpoint's model, tokenizer or schedule. The code that loads those
  /// uses the stored value or refuses a different one.
  kChecked,
  /// It takes its default, because it changes no result beyond rounding.
  kPerJob,
  /// It only sets other flags, which follow their own rules.
  kTranslated,
};

/// `--no-bf16` for `--bf16`, and `--bias-correction` for `--no-bias-correction`.
std::string negation_of(std::string_view flag);

/// `--deepspeed-config` for `--deepspeed_config`.
std::string with_hyphens(std::string flag);

/// Sources of a Setting that are neither the command line nor a file.
inline constexpr const char* kDefaultSource = "default";
inline constexpr const char* kDerivedSource = "derived";
inline constexpr const char* kCheckpointSource = "checkpoint";

/// Thrown by parse() for --help; the program prints the text and exits with status 0.
struct HelpRequest {
  std::string text;
};

class Options {
 public:
  using Words = std::vector<std::string>;

  Options(std::string command, std::string summary, std::string example);

  /// Starts a section of the help. `rule` applies to the flags in it.
  void section(std::string title, std::optional<OnResume> rule = {});

  /// For commands that resume runs: later sections default to kInherited, which is safe for any
  /// flag, instead of kPerJob.
  void inherit_by_default() { usual_rule_ = OnResume::kInherited; }

  /// Overrides the section's rule for these flags.
  void on_resume(OnResume rule, std::initializer_list<std::string_view> names);

  /// Mutually exclusive flags. If a resumed job gives one that its run did not use, none is
  /// inherited.
  void alternatives(std::initializer_list<std::string_view> names);

  /// A flag without a value, which sets the target.
  void toggle(std::string name, bool& target, std::string help) {
    add_toggle(std::move(name), target, true, std::move(help));
  }

  /// One that clears it, such as --no-save-optim.
  void toggle_off(std::string name, bool& target, std::string help) {
    add_toggle(std::move(name), target, false, std::move(help));
  }

  /// `target` is an int64_t or a double, or an optional of either.
  template <class Target>
  void add(std::string name, Target& target, Range range, std::string help);
  void add(std::string name, std::string& target, std::string help);
  void add(std::string name, Path& target, std::string help);
  void add(std::string name, std::vector<std::string>& target, std::string help);

  /// A list to which a repetition of the flag adds, instead of replacing it.
  void add_repeatable(std::string name, std::string placeholder, Words& target, std::string help);

  /// A flag whose value is one of a few words, in any case. Each stands for a value of the target.
  template <class Target, class Value = Target>
  void choice(std::string name, Target& target,
              const std::vector<std::pair<std::string, Value>>& choices, std::string help) {
    Words words;
    for (const auto& choice : choices) words.push_back(choice.first);
    add_choice(
        std::move(name), std::move(words), std::move(help),
        [&target, choices](size_t index) { target = choices[index].second; },
        [&target, choices](size_t index) { return target == choices[index].second; },
        reset_of(target));
  }

  /// Allows a value after the toggle `name`. parse() reports it as having no effect.
  void ignore_value(std::string_view name) { flags_[index_of(name)].ignores_value = true; }

  /// The flag `name` may come without its value, which is then `word`.
  void value_if_bare(std::string_view name, std::string word) {
    flags_[index_of(name)].bare_value = std::move(word);
  }

  /// Allows a list after the flag `name`, which holds one value. `values` receives the list, and
  /// the flag keeps its last item, unless a hook calls replace().
  void collect_values(std::string_view name, Words& values);

  /// Positional arguments go to `name`, a path or list flag. A list accumulates them, and a path
  /// flag refuses a second one.
  void take_positional(std::string_view name) { flags_[index_of(name)].takes_positional = true; }

  /// Another spelling of the flag `name`.
  void alias(std::string spelling, std::string_view name);

  /// A Megatron flag that is accepted, and that parse() reports as having no effect.
  void no_effect(std::string name, Arity arity, std::string reason);

  /// A known but unsupported flag, which parse() refuses with `reason`. A name that ends with
  /// "*" stands for all undeclared flags that start with the rest of it.
  void refused(std::string name, std::string reason);

  /// parse() refuses a command line that lacks any of these flags.
  void require(std::initializer_list<std::string_view> names);

  /// parse() then accepts any unambiguous prefix of a flag.
  void allow_abbreviations() { allows_abbreviations_ = true; }

  /// parse() calls this once it has read the command line, so that a file which a flag names can
  /// set() others.
  void after_parsing(std::function<void(Options&)> hook) { hooks_.push_back(std::move(hook)); }

  /// Refuses with all that is wrong with the arguments.
  void parse(std::span<const std::string> arguments) { try_parse(arguments).refuse_any(); }

  /// Returns the problems instead, so that the caller can add others. A flag with a problem keeps
  /// its earlier value. It still refuses a flag file that it cannot read.
  Problems try_parse(std::span<const std::string> arguments);

  /// A hook that can continue after a problem adds it to these.
  Problems& problems() { return problems_; }

  /// Gives a flag its value from `source` ("KEY in FILE"); a toggle takes "true" or "false".
  /// Refuses a value that differs from one already given, naming both sources.
  void set(std::string_view name, const std::string& word, const std::string& source);

  /// Whether set() would find that `word` contradicts the flag, which must not take a list.
  bool differs(std::string_view name, const std::string& word);

  /// Replaces the default of a flag, which still does not count as given.
  void set_default(std::string_view name, const std::string& word, const std::string& source);

  /// Changes the value of a flag, but not its source.
  void replace(std::string_view name, const std::string& word) { at(name).store({word}); }

  /// Resets a flag to its default on behalf of `source`, so that it is not inherited.
  void turn_off(std::string_view name, const std::string& source);

  /// The settings of `run` to inherit: those that are inheritable, not derived, different from the
  /// current value, and neither given nor turned off in this job.
  std::vector<Setting> omitted(std::span<const Setting> run) const;

  /// Applies one of those settings. The flag still does not count as given.
  void inherit(const Setting& setting);

  bool inherits(std::string_view name) const;
  bool is_turned_off(std::string_view name) const { return at(name).was_turned_off; }

  /// Adds a setting that has no flag to those that parse() reports as having no effect.
  void list_as_ignored(std::string setting) { ignored_settings_.push_back(std::move(setting)); }

  /// Whether the user wrote exactly this name, as opposed to another spelling of its flag.
  bool was_typed(std::string_view name) const { return std::ranges::count(typed_, name) > 0; }

  bool has(std::string_view name) const { return find(name).has_value(); }

  std::vector<std::string_view> names_in(std::string_view section) const;

  /// Whether the command line, a flag file or set() gave this flag.
  bool given(std::string_view name) const { return at(name).was_given; }

  /// Reports those of these flags that were given as having no effect `when` ("without --fp16").
  void report_ignored(const std::vector<std::string_view>& names, std::string_view when) const;

  /// Makes report_ignored() silent, for a caller that checks another job than the one given.
  void stop_reporting_ignored() { reports_ignored_ = false; }

  /// Appends to `message` the source of each flag that it mentions and that the user did not type.
  std::string with_sources(std::string_view message) const;

  /// Every flag that has an effect, in the order of the table.
  std::vector<Setting> settings() const;
  Setting setting(std::string_view name) const;

  /// For --help[=TOPIC]. Without a topic, a command with many flags only lists its sections.
  std::string help(std::string_view topic = {}) const;

 private:
  class PendingWords;

  struct Flag {
    std::string name;
    Arity arity = Arity::kOne;
    std::string placeholder;
    std::string help;
    std::function<void(const Words&)> store;
    std::function<SettingValue()> value;
    std::function<void()> reset = [] {};
    OnResume on_resume = OnResume::kPerJob;
    Words alternatives;
    bool has_effect = true;
    bool is_refused = false;
    bool is_required = false;
    bool ignores_value = false;
    std::string bare_value;
    bool takes_positional = false;
    Words aliases;
    std::string section;
    std::string default_text;
    std::string source = kDefaultSource;
    bool was_given = false;
    bool was_turned_off = false;
    bool was_set = false;  ///< By set(), set_default() or inherit(), not typed by the user.
  };

  template <class Target>
  static std::function<void()> reset_of(Target& target) {
    return [&target, first = target] { target = first; };
  }

  void add_toggle(std::string name, bool& target, bool value, std::string help);
  void add_choice(std::string name, Words words, std::string help,
                  std::function<void(size_t)> choose, std::function<bool(size_t)> is_chosen,
                  std::function<void()> reset);
  void add_flag(Flag flag);
  std::optional<size_t> find(std::string_view name) const;
  size_t index_of(std::string_view name) const;
  const Flag& at(std::string_view name) const { return flags_[index_of(name)]; }
  std::optional<size_t> find_typed(std::string_view name) const;
  std::optional<size_t> find_abbreviated(std::string_view name) const;
  Flag& find_or_refuse(std::string_view name, std::string_view source);
  Flag* positional_flag_for(std::string_view word);
  Flag* negated_by(std::string_view word);
  Words take_values(const Flag& flag, Words words, PendingWords& pending);
  void parse_flag(PendingWords& pending, Words& paths);
  void finish_parsing();
  std::string help_on(std::string_view topic) const;
  std::string help_of(const std::function<bool(const Flag&)>& is_wanted) const;
  std::string overview(const std::string& heading) const;
  std::string completions() const;
  std::string reference_page() const;
  static void store_from(Flag& flag, const std::string& word, const std::string& source);
  static std::string label_of(const Flag& flag);
  static std::string description_of(const Flag& flag);

  std::string command_;
  std::string summary_;
  std::string example_;
  std::string section_ = "Options";
  OnResume section_rule_ = OnResume::kPerJob;
  OnResume usual_rule_ = OnResume::kPerJob;
  std::vector<Flag> flags_;
  Words typed_;
  std::vector<std::function<void(Options&)>> hooks_;
  Words ignored_settings_;
  Problems problems_;
  bool allows_abbreviations_ = false;
  bool reports_ignored_ = true;
};

/// For Options::choice() with a string as its target: each word stands for itself.
inline std::vector<std::pair<std::string, std::string>> as_choices(
    std::initializer_list<const char*> words) {
  std::vector<std::pair<std::string, std::string>> choices;
  for (const char* word : words) choices.emplace_back(word, word);
  return choices;
}

/// Unwraps a flag that is required only in some uses of a command.
template <class Value>
Value required(const std::optional<Value>& value, std::string_view flag) {
  if (!value) refuse("{} is needed", flag);
  return *value;
}

/// Parses a finite int64_t or double as Python does, so 220_000 is a number. Errors name `flag`.
template <class Number>
Number parse_number(std::string_view flag, std::string_view word, Range range = {});

/// Finds the last `flag value` or `flag=value` without parsing the other arguments or opening any
/// `@file`.
inline std::optional<std::string> typed_value(std::span<const std::string> words,
                                              const std::string& flag) {
  std::optional<std::string> value;
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] == flag && i + 1 < words.size()) value = words[i + 1];
    if (words[i].starts_with(flag + "=")) value = words[i].substr(flag.size() + 1);
  }
  return value;
}

/// Runs `action`. If it refuses a flag that was set from a file, the message also names the key.
template <class Action>
auto with_sources(const Options& options, const Action& action) {
  try {
    return action();
  } catch (const InputError& error) {
    throw InputError(options.with_sources(error.what()));
  }
}

/// Splits an `@file` into arguments as a shell would: `#` starts a comment, quotes and backslashes
/// escape characters, a backslash may continue a line, and `~/` is the home folder. Variables and
/// command substitutions are refused.
std::vector<std::string> read_flag_file(const Path& path);

}  // namespace megalith
