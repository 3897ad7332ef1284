#include "data/token_file_writer.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/integers.h"
#include "data/token_format.h"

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

/// The index's three arrays grow on disk, and are joined once their sizes are known.
struct TokenFileWriter::Drafts {
  explicit Drafts(const Path& prefix)
      : tokens(tokens_path(prefix)),
        index(index_path(prefix)),
        stamp(stamp_path(prefix)),
        lengths(index_path(prefix) += ".lengths"),
        offsets(index_path(prefix) += ".offsets"),
        documents(index_path(prefix) += ".documents") {}

  AtomicFile tokens;
  AtomicFile index;
  AtomicFile stamp;
  AtomicFile lengths;
  AtomicFile offsets;
  AtomicFile documents;
};

TokenFileWriter::TokenFileWriter(Path prefix, TokenizerStamp stamp)
    : prefix_(std::move(prefix)),
      stamp_(std::move(stamp)),
      drafts_(std::make_unique<Drafts>(prefix_)) {
  write_value(drafts_->documents, int64_t{0});
}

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
    write_ids<uint16_t>(ids, drafts_->tokens);
  } else {
    write_ids<int32_t>(ids, drafts_->tokens);
  }
}

void TokenFileWriter::end_sequence() {
  if (token_count_ == sequence_start_) return;
  write_value(drafts_->lengths, static_cast<int32_t>(token_count_ - sequence_start_));
  write_value(drafts_->offsets, sequence_start_ * width_of(type_for(stamp_)));
  sequence_start_ = token_count_;
  ++sequence_count_;
}

void TokenFileWriter::end_document() {
  end_sequence();
  write_value(drafts_->documents, sequence_count_);
  document_start_ = token_count_;
  ++document_count_;
}

void TokenFileWriter::write_index() {
  AtomicFile& index = drafts_->index;
  index.write(kIndexMagic);
  write_value(index, IndexHeader{.type = type_for(stamp_),
                                 .sequences = sequence_count_,
                                 .document_entries = document_count_ + 1});
  append_file(index, drafts_->lengths);
  append_file(index, drafts_->offsets);
  append_file(index, drafts_->documents);
}

void TokenFileWriter::commit() {
  expect(document_start_ == token_count_, "the last document is ended before the commit");
  write_index();
  const MappedFile index = drafts_->index.read_back();
  const MappedFile tokens = drafts_->tokens.read_back();
  drafts_->stamp.write(format_stamp(stamp_, fingerprint_of(index.bytes(), tokens.bytes())));
  for (AtomicFile* file : {&drafts_->tokens, &drafts_->index, &drafts_->stamp}) file->finish();

  // The index goes first and comes back last: without it, nothing reads the other two.
  const Path folder = std::filesystem::absolute(prefix_).parent_path();
  std::error_code error;
  std::filesystem::remove(index_path(prefix_), error);
  if (error) fail("cannot replace {}: {}", index_path(prefix_).string(), error.message());
  sync_folder(folder);
  drafts_->tokens.publish();
  drafts_->stamp.publish();
  sync_folder(folder);
  drafts_->index.publish();
  sync_folder(folder);
  drafts_.reset();
}

}  // namespace megalith
