// The option table of a command: each flag's name, default, limits and help in one place.
//
// It parses as Megatron does: `--flag value` or `--flag=value`, the last of a repeated flag wins,
// a list takes words up to the next flag, and nothing is abbreviated. A flag writes straight into
// its target, which must outlive the table; the target's first value is the default.
#pragma once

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

namespace megalith {

/// The closed interval in which a number must lie.
struct Range {
  double least = -std::numeric_limits<double>::max();
  double most = std::numeric_limits<double>::max();
};

inline constexpr Range kPositive{.least = 1};
inline constexpr Range kNotNegative{.least = 0};

/// Thrown by parse() for --help; the program prints the text and exits with status 0.
struct HelpRequest {
  std::string text;
};

class Options {
 public:
  Options(std::string command, std::string summary, std::string example);

  /// The flags that follow stand under this heading in the help.
  void section(std::string title);

  /// A flag without a value, which stores `value`.
  void toggle(std::string name, bool& target, std::string help, bool value = true);

  void add(std::string name, int64_t& target, Range range, std::string help);
  void add(std::string name, double& target, Range range, std::string help);
  void add(std::string name, std::optional<int64_t>& target, Range range, std::string help);
  void add(std::string name, std::optional<double>& target, Range range, std::string help);
  void add(std::string name, std::string& target, std::string help);
  void add(std::string name, Path& target, std::string help);
  void add(std::string name, std::vector<std::string>& target, std::string help);

  /// A flag whose value is one of a few words, each of which stands for a value of the target.
  template <class Target, class Value = Target>
  void choice(std::string name, Target& target,
              const std::vector<std::pair<std::string, Value>>& choices, std::string help) {
    std::vector<std::string> words;
    std::string default_word;
    for (const auto& [word, value] : choices) {
      words.push_back(word);
      if (default_word.empty() && target == value) default_word = word;
    }
    add_choice(std::move(name), std::move(words), std::move(default_word), std::move(help),
               [&target, choices](size_t index) { target = choices[index].second; });
  }

  /// A flag of Megatron's that means nothing here, with or without a value. parse() says so.
  void no_effect(std::string name, bool takes_value, std::string reason);

  /// A flag that is known and cannot be honoured: parse() refuses it with `reason`.
  void refused(std::string name, std::string reason);

  /// parse() refuses a command line that lacks any of these flags.
  void require(std::initializer_list<std::string_view> names);

  void parse(std::span<const std::string> arguments);

  bool has(std::string_view name) const { return find(name).has_value(); }

  /// Whether the command line had this flag.
  bool given(std::string_view name) const;

  /// Says which of these flags were given, and have no effect `when` ("without --fp16").
  void report_idle(std::initializer_list<std::string_view> names, std::string_view when) const;

  std::string help() const;

 private:
  enum class Arity { kNone, kOne, kMany };
  using Words = std::vector<std::string>;

  struct Flag {
    std::string name;
    Arity arity = Arity::kOne;
    std::string placeholder;
    std::string default_text;
    std::string help;
    std::function<void(const Words&)> store;
    std::string section;
    bool has_effect = true;
    bool is_refused = false;
    bool is_required = false;
    bool was_given = false;
  };

  template <class Number, class Target>
  void add_number(std::string name, Target& target, Range range, std::string help);
  void add_choice(std::string name, Words words, std::string default_word, std::string help,
                  std::function<void(size_t)> store);
  void add_flag(Flag flag);
  std::optional<size_t> find(std::string_view name) const;
  Flag& find_or_refuse(std::string_view name);
  void finish_parsing() const;

  std::string command_;
  std::string summary_;
  std::string example_;
  std::string section_ = "Options";
  std::vector<Flag> flags_;
};

/// The value of a flag that only some uses of a command need.
template <class Value>
Value required(const std::optional<Value>& value, std::string_view flag) {
  if (!value) refuse("{} is needed", flag);
  return *value;
}

/// Reads a whole word as a finite int64_t or double, or refuses it in the name of `flag`.
template <class Number>
Number parse_number(std::string_view flag, std::string_view word, Range range = {});

}  // namespace megalith
