#include "base/strings.h"

#include <numeric>

namespace megalith {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substituted = diagonal + (c == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({substituted, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string suggest(std::string_view word, const std::vector<std::string>& known) {
  std::string suggestion;
  size_t nearest = std::max<size_t>(word.size() / 3, 2) + 1;
  for (const std::string& name : known) {
    if (word.size() > 2 * name.size() + 2) continue;  // Too far, and slow to measure.
    // A name that was merely truncated counts as a near miss.
    const bool is_prefix = word.size() > 3 && name.starts_with(word);
    const size_t distance = is_prefix ? 2 : edit_distance(word, name);
    if (distance < nearest) {
      nearest = distance;
      suggestion = "; did you mean " + name + "?";
    }
  }
  return suggestion;
}

}  // namespace megalith
