#include "text/tokenizers/word_cache.h"

#include <gtest/gtest.h>

#include <string>

#include "support/dice.h"

namespace megalith {
namespace {

/// Ids that tell any two words apart, and whose number varies: some words have none.
void append_made_up_ids(std::string_view word, std::vector<int32_t>& ids) {
  const size_t hash = std::hash<std::string_view>()(word);
  const size_t count = hash % 4 == 0 ? hash / 4 % (2 * word.size()) : 1 + hash / 4 % 5;
  for (size_t i = 0; i < count; ++i) ids.push_back(static_cast<int32_t>((hash >> 8) + i));
}

struct CountingCache {
  int64_t misses = 0;
  WordCache cache{[this](std::span<const std::string_view> words, WordIds& result) {
    for (const std::string_view word : words) {
      ++misses;
      append_made_up_ids(word, result.ids);
      result.end_word();
    }
  }};
};

// The words differ in one byte, or only in their number of NULs. There are enough of them to make
// the cache grow to its largest, and then start again.
TEST(WordCache, GivesTheIdsOfEachWord) {
  Dice dice(0);
  CountingCache counting;
  for (int batch = 0; batch < 400; ++batch) {
    const int64_t longest = dice.one_of(std::array{3, 17, 17, 40, 300});
    std::string text;
    std::vector<size_t> ends;
    std::vector<int32_t> expected;
    for (int64_t left = dice.between(1, WordEnds().size()); left > 0; --left) {
      std::string word(dice.between(1, longest), '\0');
      word[dice.between(0, std::ssize(word) - 1)] = static_cast<char>(dice.between(0, 255));
      append_made_up_ids(word, expected);
      ends.push_back((text += word).size());
    }
    std::vector<int32_t> ids;
    if (batch % 8 > 0) {
      counting.cache.append_ids(text, ends, ids);
    } else {
      for (size_t begin = 0; const size_t end : ends) {
        counting.cache.append_ids(text.substr(begin, end - begin), ids);
        begin = end;
      }
    }
    ASSERT_EQ(ids, expected) << "batch " << batch;
  }
}

TEST(WordCache, EncodesARepeatedWordOnce) {
  CountingCache counting;
  const std::string text = "oneone" + std::string(200, '-');
  std::vector<int32_t> ids;
  for (int turn = 0; turn < 3; ++turn) {
    counting.cache.append_ids(text, std::array<size_t, 4>{3, 6, 106, 206}, ids);
    counting.cache.append_ids("one", ids);
  }
  EXPECT_EQ(counting.misses, 2);
}

}  // namespace
}  // namespace megalith
