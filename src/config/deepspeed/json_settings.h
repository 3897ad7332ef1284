// Reads a JSON config and forwards its keys to the flags of an option table. The flags parse and
// validate the values. A key that contradicts the command line is rejected, or else overridden.
//
// finish() rejects every key that was never looked up, except comments such as "_comment". A key
// that is null or "auto" sets no value; "auto" also keeps the flag's own default.
#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "config/options/options.h"

namespace megalith {

class JsonSettings {
 public:
  using Key = std::string_view;  ///< In the current section. A number indexes a list.
  using Keys = std::initializer_list<Key>;

  JsonSettings(Options& options, const Path& path, bool is_overridable);

  const Options& options() const { return options_; }

  /// Enters an object ("a.b", or "" for the root), which may be absent.
  void section(std::string path);

  /// Unless `is_active`, the rest of the section is ignored and reported as having no effect.
  void only_if(bool is_active) { is_active_ = is_active_ && is_active; }

  /// Whether the flags win over the keys.
  bool is_overridable() const { return is_overridable_; }

  /// Whether the user gave the flag, as opposed to this file.
  bool is_typed(std::string_view flag) const;

  /// The key contradicts what the user said with `flag`. Refuses it, or lists it as overridden.
  void yield_to(Key key, std::string_view flag);
  void list_as_overridden(Key key, std::string_view outcome);

  /// Those of the current section, without comments.
  std::vector<std::string> keys() const;

  bool has(Key key) const;
  bool holds_boolean(Key key) const;

  /// The value as a command-line argument. A whole float becomes an integer.
  std::optional<std::string> word(Key key);
  std::optional<bool> boolean(Key key);

  /// Refuses a list of another length. Its items are then the keys "KEY.0", "KEY.1", ...
  void list(Key key, size_t length);

  /// These set `flag` to the key's value, or to one derived from it.
  void map(Key key, std::string_view flag);
  void map_list(Key key, std::string_view flag);  ///< With commas between the items.
  void map_toggle(Key key, std::string_view flag, bool is_negated = false);
  void set(Key key, std::string_view flag, const std::string& value);

  /// The key has a value which means that `flag` must not be given.
  void exclude(Key key, std::string_view flag);

  /// Sets the default of `flag`, which applies if neither it nor the key is given.
  void set_default(Key key, std::string_view flag, const std::string& value);

  /// Keys that have no effect, whatever their value.
  void ignore(Keys keys);

  /// Keys of unsupported features. They are rejected unless they are off: false, 0, or an object in
  /// which nothing is `enabled`.
  void unsupported(Keys keys, std::string_view advice = "");

  /// The same for sections that have no `enabled`, and are on if they are there.
  void unsupported_if_present(Keys keys);

  [[noreturn]] void refuse_key(Key key, std::string_view problem) const;
  std::string source_of(Key key) const;

  /// Refuses unknown keys, and lists those that are overridden or without effect.
  void finish();

 private:
  std::string path_of(Key key) const;
  const Json* find(const std::string& path) const;
  const Json* take(Key key);
  std::string value_after(std::string_view prefix, Key key) const;
  void check_known(const Json& object, const std::string& prefix) const;
  std::string hint_for(const std::string& prefix, const std::string& key) const;

  Options& options_;
  std::string file_;
  std::shared_ptr<const Json> root_;
  std::string section_;
  bool is_active_ = true;
  std::set<std::string> sections_;
  std::set<std::string> known_;
  std::set<std::string> ignored_;
  bool is_overridable_;
  std::vector<std::string> overrides_;
  std::set<std::string, std::less<>> typed_;  // The flags that the user gave or turned off.
};

/// The `curriculum_learning` and `data_efficiency` sections.
void read_curriculum(JsonSettings& json);

}  // namespace megalith
