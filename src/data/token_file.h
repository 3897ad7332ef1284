// Megatron's <prefix>.bin and <prefix>.idx, memory-mapped: one flat array of token ids, cut into
// sequences, which are grouped into documents.
//
// Opening checks the header and the sizes in constant time; each entry of the index is checked
// when it is used. Damage is refused by name. Any number of threads may read at once.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/share.h"
#include "data/token_format.h"
#include "data/tokenizer_stamp.h"

namespace megalith {

class TokenFile {
 public:
  /// `prefix` may also be the name of either file.
  explicit TokenFile(const Path& prefix);

  const Path& prefix() const { return prefix_; }
  int64_t token_count() const { return token_count_; }
  int64_t sequence_count() const { return header_.sequences; }
  int64_t document_count() const;
  TokenType token_type() const { return header_.type; }
  int64_t token_bytes() const { return width_; }

  /// Recognises the content wherever the files are moved; see fingerprint_of().
  uint64_t fingerprint() const { return fingerprint_; }

  /// Absent for Megatron's own files, and where the stamp belongs to other tokens.
  const std::optional<TokenizerStamp>& stamp() const { return stamp_; }

  /// Whether Megatron-DeepSpeed's --append-eod left each document's last token out of the index.
  bool index_omits_eod() const;

  /// What the user should know about a file that can be read but looks wrong.
  std::vector<std::string> warnings() const;

  Extent sequences_of(int64_t document) const;
  Extent tokens_of(Extent sequences) const;
  int64_t length_of(int64_t sequence) const { return tokens_of({sequence, 1}).count; }

  /// The documents that have a part in `sequences`.
  Extent documents_of(Extent sequences) const;

  /// Copies the ids from token `first` on, refusing any outside [0, vocabulary_size).
  void read(int64_t first, std::span<int64_t> ids, int64_t vocabulary_size) const;
  std::vector<int64_t> ids_of(Extent tokens, int64_t vocabulary_size) const;

 private:
  void read_header();
  void measure_tokens();
  int64_t start_of(int64_t sequence) const;
  int64_t surplus_bytes() const;
  [[noreturn]] void refuse_index(const std::string& reason) const;

  Path prefix_;
  MappedFile index_;
  MappedFile tokens_;
  IndexHeader header_;
  int64_t width_ = 0;
  // The index's arrays, which are not aligned.
  const char* lengths_ = nullptr;
  const char* offsets_ = nullptr;
  const char* documents_ = nullptr;
  int64_t token_count_ = 0;
  uint64_t fingerprint_ = 0;
  std::optional<TokenizerStamp> stamp_;
};

}  // namespace megalith
