#include "data/files/token_file_writer.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/integers.h"

namespace megalith {
namespace {

constexpr int64_t kLongestSequence = std::numeric_limits<int32_t>::max();

TokenType type_for(const TokenizerStamp& stamp) {
  return stamp.vocabulary_size < 65500 ? TokenType::kU16 : TokenType::kI32;
}

template <class Value>
void write_value(AtomicFile& file, const Value& value) {
  file.write({reinterpret_cast<const char*>(&value), sizeof(value)});
}

void append_file(AtomicFile& file, AtomicFile& part) {
  constexpr size_t kBlockBytes = kMiB;
  const MappedFile written = part.read_back();
  for (size_t done = 0; done < written.bytes().size(); done += kBlockBytes) {
    file.write(written.bytes().substr(done, kBlockBytes));
    written.release_pages();
  }
}

template <class Stored>
void write_ids(std::span<const int32_t> ids, AtomicFile& file) {
  std::array<Stored, 4096> block;
  while (!ids.empty()) {
    const size_t count = std::min(ids.size(), block.size());
    std::copy_n(ids.begin(), count, block.begin());
    file.write({reinterpret_cast<const char*>(block.data()), count * sizeof(Stored)});
    ids = ids.subspan(count);
  }
}

}  // namespace

IndexWriter::IndexWriter(const Path& path, TokenType type)
    : header_{.type = type},
      index_(path),
      lengths_(path.string() + ".lengths"),
      offsets_(path.string() + ".offsets"),
      documents_(path.string() + ".documents") {
  end_document();  // The table of documents starts with 0.
}

void IndexWriter::add_sequence(int64_t length) {
  expect(length <= kLongestSequence, "a sequence's length fits the index");
  write_value(lengths_, static_cast<int32_t>(length));
  write_value(offsets_, token_count_ * width_of(header_.type));
  token_count_ += length;
  ++header_.sequences;
}

void IndexWriter::end_document() {
  write_value(documents_, int64_t{header_.sequences});
  ++header_.document_entries;
}

AtomicFile& IndexWriter::join() {
  index_.write(kIndexMagic);
  write_value(index_, header_);
  for (AtomicFile* part : {&lengths_, &offsets_, &documents_}) append_file(index_, *part);
  return index_;
}

struct TokenFileWriter::TempFiles {
  TempFiles(const Path& prefix, TokenType type)
      : tokens(tokens_path(prefix)), index(index_path(prefix), type), stamp(stamp_path(prefix)) {}

  AtomicFile tokens;
  IndexWriter index;
  AtomicFile stamp;
};

TokenFileWriter::TokenFileWriter(Path prefix, TokenizerStamp stamp)
    : prefix_(std::move(prefix)),
      stamp_(std::move(stamp)),
      temp_files_(std::make_unique<TempFiles>(prefix_, type_for(stamp_))) {}

TokenFileWriter::~TokenFileWriter() = default;

void TokenFileWriter::append(std::span<const int32_t> ids) {
  for (const int32_t id : ids) {
    if (id >= 0 && id < stamp_.vocabulary_size) continue;
    refuse("cannot write the id {} to {}: the vocabulary has {} ids", id,
           tokens_path(prefix_).string(), stamp_.vocabulary_size);
  }
  token_count_ += std::ssize(ids);
  if (token_count_ - sequence_start_ > kLongestSequence) {
    refuse("document {} of {} has more than {} tokens, which the index cannot record; divide it",
           document_count_, tokens_path(prefix_).string(), kLongestSequence);
  }
  if (type_for(stamp_) == TokenType::kU16) {
    write_ids<uint16_t>(ids, temp_files_->tokens);
  } else {
    write_ids<int32_t>(ids, temp_files_->tokens);
  }
}

void TokenFileWriter::end_sequence() {
  if (token_count_ == sequence_start_) return;
  temp_files_->index.add_sequence(token_count_ - sequence_start_);
  sequence_start_ = token_count_;
  ++sequence_count_;
}

void TokenFileWriter::end_document() {
  end_sequence();
  temp_files_->index.end_document();
  document_start_ = token_count_;
  ++document_count_;
}

void TokenFileWriter::commit() {
  finish();
  publish();
}

void TokenFileWriter::commit_with_mask(TokenFileWriter& mask, ChatFormat format) {
  stamp_.chat = std::move(format);
  stamp_.loss_mask = to_hex(mask.finish());
  finish();
  mask.publish();
  publish();
}

uint64_t TokenFileWriter::finish() {
  expect(document_start_ == token_count_, "the last document is ended before the commit");
  AtomicFile& temp_index = temp_files_->index.join();
  const MappedFile index = temp_index.read_back();
  const MappedFile tokens = temp_files_->tokens.read_back();
  const uint64_t fingerprint = fingerprint_of(prefix_, index.bytes(), tokens.bytes());
  temp_files_->stamp.write(format_stamp(stamp_, fingerprint));
  for (AtomicFile* file : {&temp_files_->tokens, &temp_index, &temp_files_->stamp}) file->finish();
  return fingerprint;
}

void TokenFileWriter::publish() {
  // The old index is removed first and the new one published last, since nothing reads the other
  // two files without it.
  const Path folder = std::filesystem::absolute(prefix_).parent_path();
  std::error_code error;
  std::filesystem::remove(index_path(prefix_), error);
  if (error) fail("cannot replace {}: {}", index_path(prefix_).string(), error.message());
  sync_folder(folder);
  temp_files_->tokens.publish();
  temp_files_->stamp.publish();
  sync_folder(folder);
  temp_files_->index.file().publish();
  sync_folder(folder);
  temp_files_.reset();
}

}  // namespace megalith
