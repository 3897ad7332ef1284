#include "data/files/token_file_writer.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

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

/// Calls `visit(i)` for each index, in groups of a fixed size, which GCC vectorises even at -O2.
template <class Visit>
void for_each_index(size_t count, Visit visit) {
  constexpr size_t kGroup = 16;
  size_t first = 0;
  for (; first + kGroup <= count; first += kGroup) {
    for (size_t i = 0; i < kGroup; ++i) visit(first + i);
  }
  for (; first < count; ++first) visit(first);
}

}  // namespace

/// Writes the .bin file in large blocks.
class IdWriter {
 public:
  IdWriter(AtomicFile& file, TokenType type) : file_(file), cells_per_id_(width_of(type) / 2) {}

  void write(std::span<const int32_t> ids) {
    while (!ids.empty()) {
      const auto part = ids.first(std::min(ids.size(), (kBlockCells - used_) / cells_per_id_));
      uint16_t* cells = &block_[used_];
      if (cells_per_id_ == 1) {
        for_each_index(part.size(), [&](size_t i) { cells[i] = part[i]; });
      } else {
        std::memcpy(cells, part.data(), part.size_bytes());
      }
      used_ += part.size() * cells_per_id_;
      ids = ids.subspan(part.size());
      if (used_ == kBlockCells) flush();
    }
  }

  void flush() {
    file_.write({reinterpret_cast<const char*>(block_.data()), used_ * sizeof(uint16_t)});
    used_ = 0;
    if (++blocks_ % kBlocksPerWriteback == 0) file_.start_writeback();
  }

 private:
  static constexpr size_t kBlockCells = 128 * kKiB;
  static constexpr int64_t kBlocksPerWriteback = 16;

  AtomicFile& file_;
  size_t cells_per_id_;
  std::vector<uint16_t> block_ = std::vector<uint16_t>(kBlockCells);
  size_t used_ = 0;
  int64_t blocks_ = 0;
};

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
      : tokens(tokens_path(prefix)),
        ids(tokens, type),
        index(index_path(prefix), type),
        stamp(stamp_path(prefix)) {}

  AtomicFile tokens;
  IdWriter ids;
  IndexWriter index;
  AtomicFile stamp;
};

TokenFileWriter::TokenFileWriter(Path prefix, TokenizerStamp stamp)
    : prefix_(std::move(prefix)),
      stamp_(std::move(stamp)),
      temp_files_(std::make_unique<TempFiles>(prefix_, type_for(stamp_))) {}

TokenFileWriter::~TokenFileWriter() = default;

void TokenFileWriter::append(std::span<const int32_t> ids) {
  const auto size = static_cast<uint32_t>(std::min<int64_t>(stamp_.vocabulary_size, 1U << 31));
  const auto is_outside = [size](uint32_t id) { return id >= size; };
  uint32_t has_outside = 0;
  for_each_index(ids.size(), [&](size_t i) { has_outside |= is_outside(ids[i]) ? 1 : 0; });
  if (has_outside != 0) {
    refuse("cannot write the id {} to {}: the vocabulary has {} ids",
           *std::ranges::find_if(ids, is_outside), tokens_path(prefix_).string(),
           stamp_.vocabulary_size);
  }
  token_count_ += std::ssize(ids);
  if (token_count_ - sequence_start_ > kLongestSequence) {
    refuse("document {} of {} has more than {} tokens, which the index cannot record; divide it",
           document_count_, tokens_path(prefix_).string(), kLongestSequence);
  }
  temp_files_->ids.write(ids);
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
  temp_files_->ids.flush();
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
