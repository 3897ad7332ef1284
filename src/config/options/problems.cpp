#include "config/options/problems.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <span>

#include "base/error.h"

namespace megalith {
namespace {

struct ProblemList : InputError {
  explicit ProblemList(const std::vector<std::string>& all)
      : InputError(fmt::format("{} problems:\n  - {}", all.size(), fmt::join(all, "\n  - "))),
        problems(all) {}

  std::vector<std::string> problems;
};

bool is_part_of_flag(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '-' || letter == '_';
}

/// Empty if there is none.
std::string_view first_flag_in(std::string_view text) {
  text.remove_prefix(std::min(text.find("--"), text.size()));
  return {text.begin(), std::ranges::find_if_not(text, is_part_of_flag)};
}

}  // namespace

bool Problems::is_unread(std::string_view flag) const {
  return std::ranges::count(unread_flags_, flag) > 0;
}

bool Problems::check(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const ProblemList& list) {
    const size_t earlier = size();
    for (const std::string& problem : list.problems) add_unless_implied(problem, earlier);
  } catch (const InputError& error) {
    add_unless_implied(error.what(), size());
  }
  return false;
}

void Problems::add_unless_implied(const std::string& problem, size_t earlier) {
  const auto is_named = [&](const std::string& unread) { return mentions_flag(problem, unread); };
  if (std::ranges::any_of(unread_flags_, is_named)) return;
  const std::string_view flag = first_flag_in(problem);
  const auto implies = [&](const std::string& other) {
    return other == problem || (!flag.empty() && mentions_flag(other, flag));
  };
  if (std::ranges::none_of(std::span(problems_).first(earlier), implies)) add(problem);
}

void Problems::refuse_any() const {
  if (size() == 1) throw InputError(problems_.front());
  if (!empty()) throw ProblemList(problems_);
}

void check_all(std::initializer_list<std::function<void()>> checks) {
  Problems problems;
  for (const auto& check : checks) problems.check(check);
  problems.refuse_any();
}

bool mentions_flag(std::string_view text, std::string_view flag) {
  for (size_t at = text.find(flag); at != std::string_view::npos; at = text.find(flag, at + 1)) {
    const size_t end = at + flag.size();
    if (end == text.size() || !is_part_of_flag(text[end])) return true;
  }
  return false;
}

}  // namespace megalith
