#include "text/tokenizers/vocabulary_roles.h"

#include <fmt/format.h>

#include "text/utf8.h"

namespace megalith {

std::string sentinel_token(int64_t number) { return fmt::format("<extra_id_{}>", number); }

std::vector<int32_t> find_sentinels(const TokenTable& tokens) {
  std::vector<int32_t> ids;
  while (true) {
    const std::string name = sentinel_token(std::ssize(ids));
    // mT5 learned its sentinels as pieces, with a space before each.
    auto id = tokens.find(name);
    if (!id) id = tokens.find(std::string(kMetaspace) + name);
    if (!id) return ids;
    ids.push_back(*id);
  }
}

std::vector<bool> find_word_continuations(int64_t size,
                                          const std::function<std::string(int32_t)>& bytes_of) {
  std::vector<bool> continues(size);
  for (int32_t id = 0; id < size; ++id) {
    const std::string bytes = bytes_of(id);
    const std::string_view first = first_character(bytes);
    continues[id] = !is_utf8(first) || (is_alphanumeric(first) && !is_ideograph(first));
  }
  return continues;
}

}  // namespace megalith
