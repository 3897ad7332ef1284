// The table of a model's fields. One row gives a field's key in a checkpoint's manifest, its flags,
// its limits, and whether a trained model may change it. The flag parser, the checks on a resume,
// the effective settings, config.json and the refusals of `export` all read this table.
#pragma once

#include <deque>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/json.h"
#include "base/setting.h"

namespace megalith {

struct FieldFlag {
  std::string name;
  std::string help;
  SettingValue stores;                                        ///< Of a flag without a value.
  std::vector<std::pair<std::string, SettingValue>> choices;  ///< Of one that takes a word.
  std::optional<int64_t> layer_mark;  ///< Of one that takes a pattern of layers.

  bool is_toggle() const { return stores != SettingValue(); }
};

/// Whether a model that has weights can go on with another value.
enum class Change {
  kNever,
  kWithNote,  ///< It changes what the model computes.
  kFreely,    ///< Only training reads it.
};

/// A row of the table. It points into the config that made it.
struct Field {
  /// An enumeration, by the words for its values.
  struct Choice {
    std::vector<std::string> words;
    std::function<size_t()> get;
    std::function<void(size_t)> set;
  };
  using Target =
      std::variant<bool*, int64_t*, double*, std::optional<int64_t>*, std::optional<double>*,
                   std::vector<int64_t>*, std::vector<double>*, std::string*, Choice>;

  // Each of these describes the field further, and returns it.

  Field& flag(std::string name, std::string help);
  Field& toggle(std::string name, SettingValue stores, std::string help);
  Field& choice(std::string name, std::vector<std::pair<std::string, SettingValue>> choices,
                std::string help);

  /// For a list of layer indices, which the flag selects as layers_in_pattern() does with `mark`.
  /// The manifest leaves out an empty list.
  Field& layer_flag(std::string name, int64_t mark, std::string help);

  /// Names a flag that config/megatron/ translates for this field, for use in messages.
  Field& see(std::string name);

  Field& at_least(double bound);
  Field& at_most(double bound);
  Field& above(double bound);
  Field& below(double bound);

  /// The default is far above any real model, and low enough that a product cannot overflow.
  Field& size(int64_t most = 1 << 24) { return at_least(1).at_most(static_cast<double>(most)); }
  Field& probability() { return at_least(0).below(1); }

  /// Also allows 0, which means that the model lacks the feature.
  Field& or_zero();

  Field& changes(Change when = Change::kFreely);

  /// Unless `condition` holds, the field's flags are reported as having no effect. `reason` ends
  /// that message: "without experts".
  Field& only_if(bool condition, std::string reason);

  /// Unless `condition` holds, the manifest leaves the field out.
  Field& stored_if(bool condition);

  /// Null for an empty optional.
  Json get() const;

  /// Throws for a value of another type.
  void set(const Json& value) const;

  /// Refuses a value beyond the limits.
  void check() const;

  bool applies() const { return no_effect_reason.empty(); }

  template <class Number>
  bool holds() const {
    return std::holds_alternative<Number*>(target) ||
           std::holds_alternative<std::optional<Number>*>(target);
  }

  std::string key;  ///< A slash puts it in an object: "experts/top_k".
  Target target;
  std::vector<FieldFlag> flags;
  std::string other_flag;
  double min = std::numeric_limits<double>::lowest();
  double max = std::numeric_limits<double>::max();
  bool excludes_min = false;
  bool excludes_max = false;
  bool may_be_zero = false;
  Change change = Change::kNever;
  std::string no_effect_reason;
  bool is_stored = true;
};

class FieldTable {
 public:
  template <class Member>
  Field& add(std::string key, Member& member) {
    return rows_.emplace_back(Field{std::move(key), &member});
  }

  /// `words` are in the order of the enumeration's values.
  template <class Enum>
  Field& add(std::string key, Enum& member, std::vector<std::string> words) {
    return rows_.emplace_back(
        Field{std::move(key),
              Field::Choice{std::move(words), [&member] { return static_cast<size_t>(member); },
                            [&member](size_t index) { member = static_cast<Enum>(index); }}});
  }

  /// Null if there is no such field.
  const Field* find(std::string_view key) const;
  Field& at(std::string_view key);

  auto begin() const { return rows_.begin(); }
  auto end() const { return rows_.end(); }

 private:
  std::deque<Field> rows_;
};

}  // namespace megalith
