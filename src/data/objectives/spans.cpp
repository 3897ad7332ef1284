#include "data/objectives/spans.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace megalith {
namespace {

constexpr double kSpanEndProbability = 0.2;
constexpr int64_t kMaxWordsOfSpan = 10;

/// The positions of word i run from starts[i] up to starts[i + 1].
struct Words {
  std::vector<int64_t> positions;
  std::vector<int64_t> starts;

  int64_t count() const { return std::ssize(starts) - 1; }

  std::span<const int64_t> run(int64_t first, int64_t length) const {
    return {positions.data() + starts[first], positions.data() + starts[first + length]};
  }
};

Words words_of(std::span<const int64_t> ids, const TokenRoles& roles, bool joins_pieces) {
  Words words;
  for (int64_t position = 0; position < std::ssize(ids); ++position) {
    const int64_t id = ids[position];
    if (id == roles.cls || id == roles.sep) continue;
    if (words.positions.empty() || !joins_pieces || !continues_word(roles, id)) {
      words.starts.push_back(std::ssize(words.positions));
    }
    words.positions.push_back(position);
  }
  words.starts.push_back(std::ssize(words.positions));
  return words;
}

int64_t draw_length(SpanLength length, NumpyRandom& random) {
  if (length == SpanLength::kGeometric) {
    return std::min(random.geometric(kSpanEndProbability), kMaxWordsOfSpan);
  }
  if (length != SpanLength::kFewWords) return 1;
  const double draw = random.real();
  if (draw < 6.0 / 11) return 1;
  return draw < 9.0 / 11 ? 2 : 3;
}

}  // namespace

int64_t choose_spans(std::span<const int64_t> ids, const TokenRoles& roles, const SpanRules& rules,
                     NumpyRandom& random,
                     const std::function<void(std::span<const int64_t> positions)>& take) {
  const Words words = words_of(ids, roles, rules.length != SpanLength::kToken);
  std::vector<int64_t> order(words.count());
  std::iota(order.begin(), order.end(), 0);
  random.shuffle(std::span(order));

  std::vector<bool> is_masked(ids.size());
  int64_t masked = 0;
  int64_t spans = 0;
  for (const int64_t word : order) {
    if (static_cast<double>(masked) >= rules.budget || spans == rules.max_spans) break;
    int64_t length = std::min(draw_length(rules.length, random), words.count() - word);
    const auto total = [&] { return masked + std::ssize(words.run(word, length)); };
    while (length > 0 && static_cast<double>(total()) > rules.budget) --length;
    const auto is_free = [&](int64_t position) { return !is_masked[position]; };
    if (!std::ranges::all_of(words.run(word, length), is_free)) continue;
    // Applied last, so that every sample that fits is identical to Megatron's.
    while (length > 0 && total() + spans >= rules.max_tokens_and_spans) --length;
    if (length == 0) continue;
    for (const int64_t position : words.run(word, length)) is_masked[position] = true;
    masked = total();
    ++spans;
    take(words.run(word, length));
  }
  return spans;
}

}  // namespace megalith
