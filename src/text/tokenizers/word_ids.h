// The ids of several words. Models encode words in batches, so that their lookups can overlap.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace megalith {

struct WordIds {
  std::vector<int32_t> ids;
  std::vector<size_t> ends;  ///< Of each word, in `ids`.

  void end_word() { ends.push_back(ids.size()); }

  std::span<const int32_t> of(size_t word) const {
    return std::span(ids).first(ends[word]).subspan(word == 0 ? 0 : ends[word - 1]);
  }
};

}  // namespace megalith
