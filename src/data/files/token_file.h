// Megatron's <prefix>.bin and <prefix>.idx, memory-mapped: one flat array of token ids, cut into
// sequences, which are grouped into documents.
//
// Opening checks the header and the sizes in constant time; each entry of the index is checked
// when it is used. Damage is refused by name. So is a file that changes while it is open. Any
// number of threads may read at once.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/share.h"
#include "data/files/token_format.h"
#include "data/files/watched_file.h"

namespace megalith {

class TokenFile {
 public:
  /// `prefix` may also be the name of either file.
  explicit TokenFile(const Path& prefix);

  const Path& prefix() const { return prefix_; }
  int64_t token_count() const { return listed_tokens_ + (restores_eod_ ? omitted_eods_ : 0); }
  int64_t sequence_count() const { return header_.sequences; }
  int64_t document_count() const;
  TokenType token_type() const { return header_.type; }
  int64_t token_bytes() const { return width_; }

  /// Recognises the content wherever the files are moved; see fingerprint_of().
  uint64_t fingerprint() const { return fingerprint_; }

  /// Absent for Megatron's own files, and where the stamp belongs to other tokens.
  const std::optional<TokenizerStamp>& stamp() const { return stamp_; }

  /// Null unless the file holds conversations. Opening refuses them without their own mask.
  const TokenFile* loss_mask() const { return loss_mask_.get(); }

  /// A message if only the name says that these are conversations, as when the .bin and the .idx
  /// were copied alone. They can be inspected, but must not be trained on or scored.
  std::optional<std::string> missing_mask_problem() const;

  /// Whether Megatron-DeepSpeed's --append-eod left each document's last token out of the index.
  bool index_omits_eod() const { return omitted_eods_ > 0; }

  /// Makes such a file read as if its index included the EOD tokens, which also changes its
  /// fingerprint. It has no effect on other files.
  void restore_eod();
  bool restores_eod() const { return restores_eod_; }

  /// Refuses if either file has been modified. Call it after reading a sample and before using it.
  void check_unchanged() const;

  /// What the user should know about a file that can be read but looks wrong.
  std::vector<std::string> warnings() const;

  Extent sequences_of(int64_t document) const;
  Extent tokens_of(Extent sequences) const;
  int64_t length_of(int64_t sequence) const { return tokens_of({sequence, 1}).count; }

  /// Start to fetch what sequences_of() and tokens_of() will look up.
  void prefetch_document(int64_t document) const;
  void prefetch_sequence(int64_t sequence) const;

  /// The documents that have a part in `sequences`.
  Extent documents_of(Extent sequences) const;

  /// Copies the ids from token `first` on, refusing any outside [0, vocabulary_size).
  void read(int64_t first, std::span<int64_t> ids, int64_t vocabulary_size) const;
  std::vector<int64_t> ids_of(Extent tokens, int64_t vocabulary_size) const;

 private:
  void read_header();
  void measure_tokens();
  void find_omitted_eods();
  void open_loss_mask();
  int64_t first_sequence_of(int64_t document) const;
  int64_t listed_start_of(int64_t sequence) const;
  int64_t eods_before(int64_t sequence) const;
  int64_t start_of(int64_t sequence) const;
  int64_t surplus_bytes() const;
  [[noreturn]] void refuse_index(const std::string& reason) const;

  Path prefix_;
  WatchedFile index_;
  WatchedFile tokens_;
  IndexHeader header_;
  int64_t width_ = 0;
  // Where the index's arrays begin.
  int64_t lengths_ = 0;
  int64_t offsets_ = 0;
  std::optional<int64_t> documents_;
  int64_t listed_tokens_ = 0;
  int64_t omitted_eods_ = 0;
  // These have no EOD token. They are listed only if eods_before() needs them.
  std::vector<int64_t> empty_documents_;
  bool restores_eod_ = false;
  uint64_t fingerprint_ = 0;
  std::optional<TokenizerStamp> stamp_;
  std::unique_ptr<const TokenFile> loss_mask_;
};

/// `given` may be the prefix, or the name of either file. Refuses whatever else exists under that
/// name, such as text or ids without an index, with what it is and what to run.
Path find_token_prefix(const Path& given);

}  // namespace megalith
