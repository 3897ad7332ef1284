#include "text/tokenizers/wordpiece.h"

#include <algorithm>

#include "text/utf8.h"

namespace megalith {

void WordPieceEncoder::append_ids(std::string_view word, std::vector<int32_t>& ids) {
  const size_t earlier_ids = ids.size();
  const int64_t characters = std::ssize(word) - std::ranges::count_if(word, is_continuation);
  if (characters <= model_.longest_word && append_pieces(word, ids)) return;
  ids.resize(earlier_ids);
  ids.push_back(model_.unknown);
}

bool WordPieceEncoder::append_pieces(std::string_view word, std::vector<int32_t>& ids) {
  for (std::string_view prefix; !word.empty(); prefix = model_.prefix) {
    candidate_.assign(prefix).append(word.substr(0, tokens_.longest()));
    for (;; candidate_.pop_back()) {
      if (candidate_.size() == prefix.size()) return false;
      const auto id = tokens_.find(candidate_);
      if (!id || *id >= model_.size) continue;
      ids.push_back(*id);
      break;
    }
    word.remove_prefix(candidate_.size() - prefix.size());
  }
  return true;
}

std::string clean_up_tokenization(std::string text) {
  for (const std::string_view loose :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    text = replace_all(text, loose, trim_end(trim_start(loose)));
  }
  return text;
}

}  // namespace megalith
