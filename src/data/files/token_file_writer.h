// Writes <prefix>.bin and <prefix>.idx, byte for byte as Megatron's builder does, and the stamp.
//
// Memory does not grow with the corpus. Without commit() nothing is left behind and an older pair
// is untouched. A kill during commit() leaves the old pair, the new pair, or no index at all.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/files.h"
#include "data/files/token_format.h"

namespace megalith {

/// Writes only the .idx file. Its three arrays grow in temporary files until their sizes are known.
class IndexWriter {
 public:
  IndexWriter(const Path& path, TokenType type);

  /// The sequence starts where the one before it ends.
  void add_sequence(int64_t length);
  void end_document();

  /// Concatenates the arrays into the index, which the caller must commit.
  AtomicFile& join();
  AtomicFile& file() { return index_; }

  int64_t token_count() const { return token_count_; }

 private:
  IndexHeader header_;
  int64_t token_count_ = 0;
  AtomicFile index_;
  AtomicFile lengths_;
  AtomicFile offsets_;
  AtomicFile documents_;
};

class TokenFileWriter {
 public:
  /// Ids take two bytes if the vocabulary has fewer than 65,500 of them, else four.
  TokenFileWriter(Path prefix, TokenizerStamp stamp);
  ~TokenFileWriter();

  /// Adds ids to the current sequence, which may be given in any number of parts.
  void append(std::span<const int32_t> ids);

  /// Closes the current sequence, unless it is empty.
  void end_sequence();

  /// Closes the current sequence and the document, which may be empty.
  void end_document();

  /// Puts the files in place. Every document must have been ended.
  void commit();

  /// The same for conversations and their loss mask. Neither is put in place until both are whole.
  void commit_with_mask(TokenFileWriter& mask, ChatFormat format);

  const Path& prefix() const { return prefix_; }
  int64_t token_count() const { return token_count_; }
  int64_t sequence_count() const { return sequence_count_; }
  int64_t document_count() const { return document_count_; }

 private:
  struct TempFiles;

  /// Returns the fingerprint.
  uint64_t finish();
  void publish();

  Path prefix_;
  TokenizerStamp stamp_;
  std::unique_ptr<TempFiles> temp_files_;
  int64_t token_count_ = 0;
  int64_t sequence_count_ = 0;
  int64_t document_count_ = 0;
  int64_t sequence_start_ = 0;
  int64_t document_start_ = 0;
};

/// Replaces the index atomically, and keeps the old one as <prefix>.idx.unrepaired. A correct file
/// is left alone, and one with other damage is refused. The backup replaces a file that is not an
/// index only with `overwrites`. Returns a line for the user.
std::string repair_index(const Path& prefix, bool overwrites = false);

}  // namespace megalith
