// Text to token ids and back, and the three places that a tokenizer comes from: flags, a checkpoint
// and a Hugging Face folder. Every method of a Tokenizer is thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/files.h"
#include "data/files/token_format.h"
#include "data/objectives/objective_settings.h"

namespace megalith {

/// The tokenizer flags, as they were given.
struct TokenizerSettings {
  std::string type;  ///< One of tokenizer_types(), or empty.
  Path model;
  Path vocab_file;
  Path merge_file;
  std::optional<int64_t> vocab_size;
  int64_t extra_ids = 0;  ///< How many sentinels to append.
};

/// File name -> bytes.
using FileContents = std::map<std::string, std::string>;

/// All that is needed to build a tokenizer again. The names are plain, without folders.
struct TokenizerFiles {
  std::string type;
  FileContents contents;
};

/// A token such as <|im_end|>, which stands for no text.
struct SpecialToken {
  std::string name;
  int32_t id = 0;
  bool lstrip = false;  ///< Whether it takes the white space before it.
  bool rstrip = false;  ///< The same for the white space after it.
};

/// Encodes many texts on one thread, and remembers their words. It must not outlive its tokenizer.
class TextEncoder {
 public:
  virtual ~TextEncoder() = default;

  /// Appends the ids of valid UTF-8, without adding special tokens.
  virtual void append_ids(std::string_view text, std::vector<int32_t>& ids) = 0;

  /// The same for text that follows a special token. Some tokenizers put a space only before the
  /// start of a whole text.
  virtual void append_later_ids(std::string_view text, std::vector<int32_t>& ids) {
    append_ids(text, ids);
  }

  /// How many special tokens have been found spelled out in the text so far.
  int64_t special_count() const { return special_count_; }

 protected:
  void count_specials(int64_t count) { special_count_ += count; }

 private:
  int64_t special_count_ = 0;
};

class Tokenizer {
 public:
  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;
  virtual ~Tokenizer() = default;

  /// The ids of a text, with the special tokens that this type adds, such as Llama's BOS. Invalid
  /// UTF-8 is read as U+FFFD.
  std::vector<int32_t> encode(std::string_view text) const;

  virtual std::unique_ptr<TextEncoder> make_encoder() const = 0;

  /// An encoder that treats the names of special tokens as ordinary text, for documents. Prompts
  /// use make_encoder(), since they need tokens such as [MASK].
  virtual std::unique_ptr<TextEncoder> make_plain_encoder() const { return make_encoder(); }

  /// Valid UTF-8, with special tokens spelt out, except for the BOS tokens at the very start. An id
  /// that the tokenizer lacks and a character that is cut off both become U+FFFD. A leading space
  /// depends on what comes before, so decode a continuation together with its prompt.
  std::string decode(std::span<const int32_t> ids) const;

  /// The largest possible id plus one, added tokens included.
  int64_t size() const { return vocabulary_.size; }

  /// Whether an id below size() has a token: a tokenizer.json may leave gaps.
  virtual bool has_token(int32_t /*id*/) const { return true; }

  /// The tokens that end and begin a document, where there are any.
  std::optional<int32_t> eod() const { return vocabulary_.eod; }
  std::optional<int32_t> bos() const { return vocabulary_.bos; }

  /// The token for text that has no other.
  std::optional<int32_t> unknown() const { return vocabulary_.unknown; }

  /// Reads the whole vocabulary, so keep the result.
  virtual TokenRoles roles() const { return {.bos = bos(), .eos = eod()}; }

  virtual std::vector<SpecialToken> special_tokens() const { return {}; }

  /// What encode() puts before and after a text.
  std::span<const int32_t> prefix_ids() const { return vocabulary_.prefix_ids; }
  std::span<const int32_t> suffix_ids() const { return vocabulary_.suffix_ids; }

  /// A hash of which token each id stands for, whatever the form of the files. The [BOS], [EOS] and
  /// sentinels at the end do not count.
  uint64_t fingerprint() const { return vocabulary_.fingerprint; }

  /// What token files record of the tokenizer that made them.
  TokenizerStamp stamp() const;

  const TokenizerFiles& files() const { return files_; }

  /// The files with which `AutoTokenizer.from_pretrained` gives the ids of encode(); none for the
  /// null tokenizer. Refuses a tokenizer that Hugging Face's format cannot express.
  virtual FileContents hugging_face_files() const = 0;

 protected:
  struct Vocabulary {
    int64_t size = 0;
    uint64_t fingerprint = 0;
    std::optional<int32_t> eod;
    std::optional<int32_t> bos;
    std::optional<int32_t> unknown;
    std::vector<int32_t> prefix_ids;
    std::vector<int32_t> suffix_ids;
  };

  explicit Tokenizer(TokenizerFiles files) : files_(std::move(files)) {}

  /// A constructor ends with this, once it has read the files.
  void set_vocabulary(Vocabulary vocabulary) { vocabulary_ = std::move(vocabulary); }

  /// As decode(), but the result need not be UTF-8.
  virtual std::string decode_bytes(std::span<const int32_t> ids) const = 0;

 private:
  TokenizerFiles files_;
  Vocabulary vocabulary_;
};

/// Megatron's names for the types that are built in.
std::vector<std::string> tokenizer_types();

/// Whether the name of a special token in a document stays text, as it does with Megatron's GPT-2
/// and BERT tokenizers. HFTokenizer follows its own library, whatever files it reads.
bool reads_special_names_as_text(const TokenizerSettings& settings);

/// Null if the settings name neither a type nor a file. `vocab_size` alone is the caller's to use;
/// beside a type it must agree with the tokenizer (NullTokenizer adds one id to it, for eod).
std::unique_ptr<Tokenizer> load_tokenizer(const TokenizerSettings& settings);

std::unique_ptr<Tokenizer> load_tokenizer(TokenizerFiles files);

/// The tokenizer of a Hugging Face model folder, or null if it has none.
std::unique_ptr<Tokenizer> load_hugging_face_tokenizer(const Path& folder);

/// The main branch of a model such as "google-t5/t5-small", if it was downloaded.
std::optional<Path> find_in_hub_cache(const std::string& name);

}  // namespace megalith
