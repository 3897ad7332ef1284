// Megatron's NullTokenizer: the text is the ids, in decimal. With V ids, the end token is V.
#include <fmt/format.h>

#include <charconv>

#include "base/error.h"
#include "base/hash.h"
#include "text/tokenizers/tokenizer_kinds.h"
#include "text/utf8.h"

namespace megalith {
namespace {

/// The number that a whole word spells, if it lies in [0, most].
std::optional<int32_t> read_id(std::string_view word, int32_t most) {
  int32_t id = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), id);
  if (error != std::errc() || end != word.end() || id < 0 || id > most) return std::nullopt;
  return id;
}

class NumberEncoder : public TextEncoder {
 public:
  explicit NumberEncoder(int32_t largest_id) : largest_id_(largest_id) {}

  void append_ids(std::string_view text, std::vector<int32_t>& ids) override {
    while (!(text = trim_start(text)).empty()) {
      const std::string_view word = text.substr(0, text.find_first_of(" \t\r\n"));
      const auto id = read_id(word, largest_id_);
      if (!id) {
        refuse("NullTokenizer with --vocab-size {0} takes whole numbers from 0 to {0}, not '{1}'",
               largest_id_, truncate_at_word(word, 40));
      }
      ids.push_back(*id);
      text.remove_prefix(word.size());
    }
  }

 private:
  int32_t largest_id_;
};

class NullTokenizer : public Tokenizer {
 public:
  explicit NullTokenizer(TokenizerFiles source) : Tokenizer(std::move(source)) {
    constexpr int32_t kMost = INT32_MAX - 1;
    const std::string& number = required_file(files(), kVocabSizeFile);
    const auto end_token = read_id(number, kMost);
    if (!end_token) refuse("NullTokenizer takes at most {} ids, not '{}'", kMost, number);
    set_vocabulary({.size = *end_token + 1,
                    .fingerprint = hash_bytes(kNullType, *end_token),
                    .eod = end_token});
  }

  std::unique_ptr<TextEncoder> make_encoder() const override {
    return std::make_unique<NumberEncoder>(*eod());
  }

  FileContents hugging_face_files() const override { return {}; }

 protected:
  std::string decode_bytes(std::span<const int32_t> ids) const override {
    std::string text;
    for (const int32_t id : ids) {
      if (!text.empty()) text += ' ';
      text += id >= 0 && id < size() ? fmt::to_string(id) : std::string(kReplacementCharacter);
    }
    return text;
  }
};

}  // namespace

std::unique_ptr<Tokenizer> make_null_tokenizer(TokenizerFiles files) {
  return std::make_unique<NullTokenizer>(std::move(files));
}

}  // namespace megalith
