#include "text/tokenizers/unigram.h"

#include <algorithm>

#include "base/error.h"
#include "text/utf8.h"

namespace megalith {
namespace {

/// How much less likely than the rarest token an unknown character is.
constexpr double kUnknownPenalty = 10;

}  // namespace

UnigramEncoder::UnigramEncoder(const UnigramModel& model, const TokenTable& tokens)
    : model_(model),
      tokens_(tokens),
      unknown_score_(std::ranges::min(model.scores) - kUnknownPenalty) {}

void UnigramEncoder::append_ids(std::string_view word, std::vector<int32_t>& ids) {
  find_best_steps(word);
  ends_.clear();
  for (size_t end = word.size(); end > 0; end = steps_[end].start) {
    const bool joins_next = !ends_.empty() && steps_[end].id == model_.unknown &&
                            steps_[ends_.back()].id == model_.unknown;
    if (!joins_next) ends_.push_back(end);
  }
  std::ranges::reverse(ends_);
  size_t start = 0;
  for (const size_t end : ends_) {
    if (steps_[end].id == model_.unknown) {
      append_unknown(word.substr(start, end - start), ids);
    } else {
      ids.push_back(steps_[end].id);
    }
    start = end;
  }
}

void UnigramEncoder::find_best_steps(std::string_view word) {
  steps_.assign(word.size() + 1, {});
  for (size_t start = 0; start < word.size();) {
    const size_t next = start + first_character(word.substr(start)).size();
    bool is_known = false;
    for (size_t end = next; end <= std::min(word.size(), start + tokens_.longest()); ++end) {
      if (end < word.size() && is_continuation(word[end])) continue;
      const auto id = tokens_.find(word.substr(start, end - start));
      if (!id || *id >= std::ssize(model_.scores)) continue;
      offer(start, end, *id, model_.scores[*id]);
      is_known |= end == next;
    }
    if (!is_known && model_.unknown) offer(start, next, *model_.unknown, unknown_score_);
    if (steps_[next].id < 0) {
      refuse("the tokenizer has no token for '{}', and none for unknown characters",
             word.substr(start, next - start));
    }
    start = next;
  }
}

void UnigramEncoder::offer(size_t start, size_t end, int32_t id, double score) {
  const double total = score + steps_[start].total;
  if (steps_[end].id < 0 || total > steps_[end].total) steps_[end] = {total, start, id};
}

void UnigramEncoder::append_unknown(std::string_view text, std::vector<int32_t>& ids) const {
  const auto id_of = [&](char byte) { return tokens_.find(fallback_token(byte)).value_or(-1); };
  if (!model_.byte_fallback || text == tokens_.token(*model_.unknown) ||
      std::ranges::any_of(text, [&](char byte) { return id_of(byte) < 0; })) {
    return ids.push_back(*model_.unknown);
  }
  for (const char byte : text) ids.push_back(id_of(byte));
}

}  // namespace megalith
