#include "text/chat/chat_encoder.h"

#include <algorithm>

#include "base/error.h"

namespace megalith {

ChatEncoder::ChatEncoder(const Tokenizer& tokenizer) : plain_(tokenizer.make_plain_encoder()) {
  for (const auto& [name, id, lstrip, rstrip] : tokenizer.special_tokens()) {
    special_tokens_.add(name, {.id = id, .lstrip = lstrip, .rstrip = rstrip});
    special_names_[id] = name;
  }
}

EncodedChat ChatEncoder::encode(const RenderedChat& chat) {
  if (!chat.problem.empty()) refuse("{}", chat.problem);
  const std::string_view text = chat.text;
  EncodedChat result;
  std::vector<int32_t>& ids = result.ids;
  std::vector<int32_t>& mask = result.mask;
  int64_t done = 0;
  const auto targets_in = [&](Extent bytes) {
    return std::span(std::ranges::upper_bound(chat.targets, bytes.first, {}, &Extent::end),
                     std::ranges::lower_bound(chat.targets, bytes.end(), {}, &Extent::first));
  };
  const auto mask_special_tokens = [&] {
    while (mask.size() < ids.size()) {
      const std::string& name = special_names_.at(ids[mask.size()]);
      const Extent bytes{static_cast<int64_t>(text.find(name, done)), std::ssize(name)};
      mask.push_back(targets_in(bytes).empty() ? 0 : 1);
      done = bytes.end();
    }
  };
  special_tokens_.split(text, SpecialNames::kTokens, ids, [&](std::string_view plain) {
    mask_special_tokens();
    const Extent bytes{plain.data() - text.data(), std::ssize(plain)};
    const int64_t first = std::ssize(ids);
    append_plain(plain, bytes.first == 0, ids);
    mask.resize(ids.size());
    const auto at = [&](int64_t byte) {
      return tokens_at(plain, bytes.first == 0, std::span(ids).subspan(first), byte - bytes.first);
    };
    for (const Extent target : targets_in(bytes)) {
      const int64_t begin = at(target.first).first;
      std::fill_n(mask.begin() + first + begin, at(target.end()).end() - begin, 1);
    }
    done = bytes.end();
  });
  mask_special_tokens();
  return result;
}

void ChatEncoder::append_plain(std::string_view text, bool is_first, std::vector<int32_t>& ids) {
  std::string whole(text);
  std::erase(whole, kNameBreak);
  if (is_first) return plain_->append_ids(whole, ids);
  plain_->append_later_ids(whole, ids);
}

/// Where a place in a text falls among its ids: between two tokens, or inside the one returned.
Extent ChatEncoder::tokens_at(std::string_view text, bool is_first, std::span<const int32_t> ids,
                              int64_t byte) {
  if (byte <= 0) return {0, 0};
  if (byte >= std::ssize(text)) return {std::ssize(ids), 0};
  std::vector<int32_t> before;
  append_plain(text.substr(0, byte), is_first, before);
  const auto [cut, whole] = std::ranges::mismatch(before, ids);
  return {whole - ids.begin(), cut != before.end() && whole != ids.end() ? 1 : 0};
}

}  // namespace megalith
