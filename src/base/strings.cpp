#include "base/strings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <optional>
#include <set>

namespace megalith {
namespace {

using NameWords = std::vector<std::string>;

/// The words of a name, in lower case: "--lr_Decay" has "lr" and "decay".
NameWords words_of_name(std::string_view name) {
  NameWords words(1);
  for (const unsigned char letter : name) {
    if (letter != '-' && letter != '_') {
      words.back() += static_cast<char>(std::tolower(letter));
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

std::string run_together(const NameWords& words) { return fmt::to_string(fmt::join(words, "")); }

/// Whether one letter is missing, extra or wrong, or two neighbours are swapped.
bool is_one_edit_apart(std::string_view a, std::string_view b) {
  while (!a.empty() && !b.empty() && a.front() == b.front()) a.remove_prefix(1), b.remove_prefix(1);
  while (!a.empty() && !b.empty() && a.back() == b.back()) a.remove_suffix(1), b.remove_suffix(1);
  if (a.size() == 2 && b.size() == 2) return a[0] == b[1] && a[1] == b[0];
  return a.size() <= 1 && b.size() <= 1;
}

/// Whether `typed` can only be a typo for `meant`, or its start. A word that other names use, a
/// short one, or one with a number has a meaning of its own: "decoder" is not "encoder", nor "fp4"
/// "fp8".
bool is_misspelling(const std::string& typed, const std::string& meant,
                    const std::set<std::string>& vocabulary) {
  if (typed + 's' == meant || meant + 's' == typed) return true;
  const bool has_digit = (typed + meant).find_first_of("0123456789") != std::string::npos;
  if (has_digit || typed.size() < 3 || meant.size() < 4) return false;
  return meant.starts_with(typed) ||
         (!vocabulary.contains(typed) && is_one_edit_apart(typed, meant));
}

/// The number of misspelt words, or nothing if these are different names.
std::optional<int> misspellings(NameWords typed, const NameWords& meant,
                                const std::set<std::string>& vocabulary) {
  if (run_together(typed) == run_together(meant)) return 0;
  int count = 0;
  if (typed.size() + 1 == meant.size() && typed.size() > 1 && meant.back() == "size") {
    typed.push_back(meant.back());
    ++count;
  }
  if (typed.size() != meant.size()) return std::nullopt;
  for (size_t i = 0; i < typed.size(); ++i) {
    if (typed[i] == meant[i]) continue;
    if (!is_misspelling(typed[i], meant[i], vocabulary)) return std::nullopt;
    ++count;
  }
  return count;
}

}  // namespace

std::string grouped(int64_t number) {
  std::string digits = std::to_string(number);
  for (int64_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(count), noun, count == 1 ? "" : "s");
}

std::vector<std::string> suggest(std::string_view word, const std::vector<std::string>& known) {
  std::set<std::string> vocabulary;
  for (const std::string& name : known) {
    const NameWords words = words_of_name(name);
    vocabulary.insert(words.begin(), words.end());
  }
  const NameWords typed = words_of_name(word.substr(0, 200));
  std::vector<std::string> nearest;
  int fewest = 2;
  for (const std::string& name : known) {
    const std::optional<int> count = misspellings(typed, words_of_name(name), vocabulary);
    if (!count || *count > fewest) continue;
    if (*count < fewest) nearest.clear();
    nearest.push_back(name);
    fewest = *count;
  }
  return nearest;
}

std::string did_you_mean(const std::vector<std::string>& names, std::string_view advice) {
  if (names.empty()) return fmt::format("; {}", advice);
  return fmt::format("; did you mean {}?", fmt::join(names, " or "));
}

}  // namespace megalith
