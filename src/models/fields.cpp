#include "models/fields.h"

#include <algorithm>

#include "base/json_values.h"

namespace megalith {
namespace {

struct GetValue {
  Json operator()(const Field::Choice& choice) const { return choice.words.at(choice.get()); }
  Json operator()(const auto* member) const { return *member; }

  template <class Number>
  Json operator()(const std::optional<Number>* member) const {
    return *member ? Json(**member) : Json();
  }
};

struct SetValue {
  const Json& value;

  void operator()(const Field::Choice& choice) const {
    const auto found = std::ranges::find(choice.words, value.get<std::string>());
    if (found == choice.words.end()) refuse("{} is not known", to_json_line(value));
    choice.set(found - choice.words.begin());
  }

  void operator()(int64_t* member) const { *member = whole_number(value, -kMaxCount); }
  void operator()(std::vector<int64_t>* member) const { *member = whole_numbers(value); }
  void operator()(auto* member) const { value.get_to(*member); }

  template <class Number>
  void operator()(std::optional<Number>* member) const {
    if (value.is_null()) return member->reset();
    (*this)(&member->emplace());
  }
};

}  // namespace

Field& Field::flag(std::string name, std::string help) {
  std::vector<std::pair<std::string, SettingValue>> words;
  if (const auto* enumeration = std::get_if<Choice>(&target)) {
    for (const std::string& word : enumeration->words) words.emplace_back(word, word);
  }
  return choice(std::move(name), std::move(words), std::move(help));
}

Field& Field::toggle(std::string name, SettingValue stores, std::string help) {
  flags.push_back({std::move(name), std::move(help), std::move(stores)});
  return *this;
}

Field& Field::choice(std::string name, std::vector<std::pair<std::string, SettingValue>> choices,
                     std::string help) {
  flags.push_back({std::move(name), std::move(help), {}, std::move(choices)});
  return *this;
}

Field& Field::layer_flag(std::string name, int64_t mark, std::string help) {
  flags.push_back({.name = std::move(name), .help = std::move(help), .layer_mark = mark});
  return stored_if(!get().empty());
}

Field& Field::see(std::string name) {
  other_flag = std::move(name);
  return *this;
}

Field& Field::at_least(double bound) {
  min = bound;
  return *this;
}

Field& Field::at_most(double bound) {
  max = bound;
  return *this;
}

Field& Field::above(double bound) {
  excludes_min = true;
  return at_least(bound);
}

Field& Field::below(double bound) {
  excludes_max = true;
  return at_most(bound);
}

Field& Field::or_zero() {
  may_be_zero = true;
  return *this;
}

Field& Field::changes(Change when) {
  change = when;
  return *this;
}

Field& Field::only_if(bool condition, std::string reason) {
  if (!condition && applies()) no_effect_reason = std::move(reason);
  return *this;
}

Field& Field::stored_if(bool condition) {
  is_stored = condition;
  return *this;
}

Json Field::get() const { return std::visit(GetValue(), target); }

void Field::set(const Json& value) const { std::visit(SetValue{value}, target); }

void Field::check() const {
  const Json value = get();
  if (!value.is_number() || (may_be_zero && value == 0)) return;
  const auto require = [&](bool is_met, std::string_view rule, double bound) {
    if (is_met) return;
    const std::string& name = !flags.empty()       ? flags[0].name
                              : other_flag.empty() ? key
                                                   : other_flag;
    refuse("{} must be {} {}, not {}", name, rule, bound, to_json_line(value));
  };
  const double number = value;
  require(excludes_min ? number > min : number >= min, excludes_min ? "above" : "at least", min);
  require(excludes_max ? number < max : number <= max, excludes_max ? "below" : "at most", max);
}

const Field* FieldTable::find(std::string_view key) const {
  const auto found = std::ranges::find(rows_, key, &Field::key);
  return found != rows_.end() ? &*found : nullptr;
}

Field& FieldTable::at(std::string_view key) {
  const auto found = std::ranges::find(rows_, key, &Field::key);
  expect(found != rows_.end(), "the model has the field");
  return *found;
}

}  // namespace megalith
