#include "data/objectives/spans.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace megalith {
namespace {

constexpr double kChanceThatSpanEnds = 0.2;
constexpr int64_t kMostWordsOfSpan = 10;

/// Word i has the places from starts[i] up to starts[i + 1].
struct Words {
  std::vector<int64_t> places;
  std::vector<int64_t> starts;

  int64_t count() const { return std::ssize(starts) - 1; }

  std::span<const int64_t> run(int64_t first, int64_t length) const {
    return {places.data() + starts[first], places.data() + starts[first + length]};
  }
};

Words words_of(std::span<const int64_t> ids, const TokenRoles& roles, bool joins_pieces) {
  Words words;
  for (int64_t place = 0; place < std::ssize(ids); ++place) {
    const int64_t id = ids[place];
    if (id == roles.cls || id == roles.sep) continue;
    if (words.places.empty() || !joins_pieces || !continues_word(roles, id)) {
      words.starts.push_back(std::ssize(words.places));
    }
    words.places.push_back(place);
  }
  words.starts.push_back(std::ssize(words.places));
  return words;
}

int64_t draw_length(SpanLength length, NumpyRandom& random) {
  if (length == SpanLength::kGeometric) {
    return std::min(random.geometric(kChanceThatSpanEnds), kMostWordsOfSpan);
  }
  if (length != SpanLength::kFewWords) return 1;
  const double draw = random.real();
  if (draw < 6.0 / 11) return 1;
  return draw < 9.0 / 11 ? 2 : 3;
}

}  // namespace

int64_t choose_spans(std::span<const int64_t> ids, const TokenRoles& roles, const SpanRules& rules,
                     NumpyRandom& random,
                     const std::function<void(std::span<const int64_t> places)>& take) {
  const Words words = words_of(ids, roles, rules.length != SpanLength::kToken);
  std::vector<int64_t> order(words.count());
  std::iota(order.begin(), order.end(), 0);
  random.shuffle(std::span(order));

  std::vector<bool> is_hidden(ids.size());
  int64_t hidden = 0;
  int64_t spans = 0;
  for (const int64_t word : order) {
    if (static_cast<double>(hidden) >= rules.budget || spans == rules.most_spans) break;
    int64_t length = std::min(draw_length(rules.length, random), words.count() - word);
    const auto total = [&] { return hidden + std::ssize(words.run(word, length)); };
    while (length > 0 && static_cast<double>(total()) > rules.budget) --length;
    const auto is_free = [&](int64_t place) { return !is_hidden[place]; };
    if (!std::ranges::all_of(words.run(word, length), is_free)) continue;
    // Only now, so that every sample that fits is the one that Megatron makes.
    while (length > 0 && total() + spans >= rules.most_tokens_and_spans) --length;
    if (length == 0) continue;
    for (const int64_t place : words.run(word, length)) is_hidden[place] = true;
    hidden = total();
    ++spans;
    take(words.run(word, length));
  }
  return spans;
}

}  // namespace megalith
