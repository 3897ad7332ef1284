#include "data/token_file.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "base/error.h"

namespace megalith {
namespace {

constexpr int64_t kHeaderBytes = kIndexMagic.size() + sizeof(IndexHeader);

template <class Value>
Value load(const char* array, int64_t index = 0) {
  Value value;
  std::memcpy(&value, array + index * sizeof(Value), sizeof(Value));
  return value;
}

template <class Stored>
void widen_ids(const char* from, std::span<int64_t> ids) {
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = int64_t{load<Stored>(from, i)};
}

void widen_ids(const char* from, TokenType type, std::span<int64_t> ids) {
  switch (type) {
    case TokenType::kU8:
      return widen_ids<uint8_t>(from, ids);
    case TokenType::kI8:
      return widen_ids<int8_t>(from, ids);
    case TokenType::kU16:
      return widen_ids<uint16_t>(from, ids);
    case TokenType::kI16:
      return widen_ids<int16_t>(from, ids);
    case TokenType::kI32:
      return widen_ids<int32_t>(from, ids);
    case TokenType::kI64:
      return widen_ids<int64_t>(from, ids);
  }
}

bool has_index(const Path& prefix) {
  std::error_code ignored;
  return std::filesystem::exists(index_path(prefix), ignored);
}

Path find_prefix(Path given) {
  if (has_index(given)) return given;
  if (given.extension() == ".bin" || given.extension() == ".idx") return given.replace_extension();
  if (const std::string whole = given.string() + "_text_document"; has_index(whole)) {
    refuse("there is no {}; did you mean {}?", index_path(given).string(), whole);
  }
  return given;
}

}  // namespace

TokenFile::TokenFile(const Path& prefix)
    : prefix_(find_prefix(prefix)), index_(index_path(prefix_)), tokens_(tokens_path(prefix_)) {
  read_header();
  measure_tokens();
  fingerprint_ = fingerprint_of(index_.bytes(), tokens_.bytes());
  stamp_ = read_stamp(stamp_path(prefix_), fingerprint_);
  // The probes of thousands of files would add up to gigabytes.
  index_.release_pages();
  tokens_.release_pages();
}

void TokenFile::read_header() {
  const std::string_view bytes = index_.bytes();
  const int64_t size = std::ssize(bytes);
  if (bytes.starts_with("TNTIDX")) refuse_index("is in Megatron's old lazy or cached format");
  if (!kIndexMagic.starts_with(bytes.substr(0, kIndexMagic.size()))) {
    refuse_index("is not the index of a token file: it does not start with MMIDIDX");
  }
  if (size < kHeaderBytes) refuse_index(fmt::format("is cut off after {} bytes", size));
  header_ = load<IndexHeader>(bytes.data() + kIndexMagic.size());
  if (const uint64_t version = header_.version; version != kIndexVersion) {
    refuse_index(fmt::format("has version {}, not {}", version, kIndexVersion));
  }
  width_ = width_of(header_.type);
  if (width_ == 0) {
    refuse_index(fmt::format("has type code {}, which is no integer type", int(header_.type)));
  }

  const int64_t sequences = header_.sequences;
  const int64_t entries = header_.document_entries;
  if (std::min(sequences, entries) < 0 || std::max(sequences, entries) > size ||
      kHeaderBytes + 12 * sequences + 8 * entries > size) {
    refuse_index(fmt::format("is cut off: {} bytes cannot list {} sequences", size, sequences));
  }
  lengths_ = bytes.data() + kHeaderBytes;
  offsets_ = lengths_ + 4 * sequences;
  // Some writers never fill the document table. Each of their sequences is a document.
  if (entries < 2) return;
  documents_ = offsets_ + 8 * sequences;
  if (load<int64_t>(documents_) != 0 || load<int64_t>(documents_, entries - 1) != sequences) {
    refuse_index("is damaged: its documents do not cover its sequences");
  }
}

void TokenFile::measure_tokens() {
  if (sequence_count() == 0) return;
  const int64_t size = std::ssize(tokens_.bytes());
  const auto offset = load<int64_t>(offsets_, sequence_count() - 1);
  const int64_t length = load<int32_t>(lengths_, sequence_count() - 1);
  if (load<int64_t>(offsets_) != 0 || offset < 0 || length < 0) {
    refuse_index("is damaged: its first or last sequence is out of place");
  }
  if (offset > size - length * width_) {
    refuse("{} is cut off: it has {} bytes and its index lists {}; copy or preprocess it again",
           tokens_path(prefix_).string(), size, static_cast<uint64_t>(offset) + length * width_);
  }
  token_count_ = offset / width_ + length;
}

int64_t TokenFile::document_count() const {
  return documents_ == nullptr ? sequence_count() : header_.document_entries - 1;
}

int64_t TokenFile::surplus_bytes() const {
  return std::ssize(tokens_.bytes()) - token_count_ * width_;
}

bool TokenFile::index_omits_eod() const {
  // An empty document has no sequence and gets no eod.
  const int64_t eods = std::min(document_count(), sequence_count());
  return eods > 0 && surplus_bytes() == eods * width_;
}

std::vector<std::string> TokenFile::warnings() const {
  std::vector<std::string> warnings;
  if (index_omits_eod()) {
    warnings.push_back(fmt::format(
        "{} leaves out each document's eod, a defect of Megatron-DeepSpeed's --append-eod, so "
        "documents are cut in the wrong places; mend it with `megalith preprocess --repair --input "
        "{}`",
        index_path(prefix_).string(), prefix_.string()));
  } else if (surplus_bytes() > 0) {
    warnings.push_back(fmt::format("{} has {} bytes more than its index lists; they are not used",
                                   tokens_path(prefix_).string(), surplus_bytes()));
  }
  if (std::error_code ignored; !stamp_ && std::filesystem::exists(stamp_path(prefix_), ignored)) {
    warnings.push_back(fmt::format("{} was written for other tokens and is ignored",
                                   stamp_path(prefix_).string()));
  }
  return warnings;
}

Extent TokenFile::sequences_of(int64_t document) const {
  expect(document >= 0 && document < document_count(), "a document lies inside its file");
  if (documents_ == nullptr) return {document, 1};
  const auto first = load<int64_t>(documents_, document);
  const auto end = load<int64_t>(documents_, document + 1);
  if (first < 0 || end < first || end > sequence_count()) {
    refuse_index(fmt::format("is damaged at document {}", document));
  }
  return Extent::between(first, end);
}

Extent TokenFile::documents_of(Extent sequences) const {
  const auto count_while = [&](auto holds) {
    const auto all = std::views::iota(int64_t{0}, document_count());
    return static_cast<int64_t>(std::ranges::partition_point(all, holds) - all.begin());
  };
  const auto ends_before = [&](int64_t i) { return sequences_of(i).end() <= sequences.first; };
  const auto has_begun = [&](int64_t i) { return sequences_of(i).first < sequences.end(); };
  const int64_t first = count_while(ends_before);
  return Extent::between(first, count_while(has_begun));
}

int64_t TokenFile::start_of(int64_t sequence) const {
  if (sequence == sequence_count()) return token_count_;
  const int64_t end_of_file = token_count_ * width_;
  const auto offset = load<int64_t>(offsets_, sequence);
  const int64_t length = load<int32_t>(lengths_, sequence);
  const int64_t next =
      sequence + 1 < sequence_count() ? load<int64_t>(offsets_, sequence + 1) : end_of_file;
  if (offset < 0 || next < offset || next > end_of_file || next - offset != length * width_ ||
      offset % width_ != 0) {
    refuse_index(fmt::format("is damaged at sequence {}", sequence));
  }
  return offset / width_;
}

Extent TokenFile::tokens_of(Extent sequences) const {
  expect(sequences.first >= 0 && sequences.count >= 0 && sequences.end() <= sequence_count(),
         "sequences lie inside their file");
  const int64_t first = start_of(sequences.first);
  const Extent tokens = Extent::between(first, start_of(sequences.end()));
  if (tokens.count < 0) refuse_index(fmt::format("is damaged before sequence {}", sequences.end()));
  return tokens;
}

void TokenFile::read(int64_t first, std::span<int64_t> ids, int64_t vocabulary_size) const {
  expect(first >= 0 && std::ssize(ids) <= token_count_ - first, "tokens lie inside their file");
  widen_ids(tokens_.bytes().data() + first * width_, header_.type, ids);
  const auto stray =
      std::ranges::find_if(ids, [=](int64_t id) { return id < 0 || id >= vocabulary_size; });
  if (stray == ids.end()) return;
  refuse(
      "{} holds the id {} at token {}, outside the vocabulary of {} ids; use the tokenizer or the "
      "--vocab-size that the file was made with",
      tokens_path(prefix_).string(), *stray, first + (stray - ids.begin()), vocabulary_size);
}

std::vector<int64_t> TokenFile::ids_of(Extent tokens, int64_t vocabulary_size) const {
  std::vector<int64_t> ids(tokens.count);
  read(tokens.first, ids, vocabulary_size);
  return ids;
}

void TokenFile::refuse_index(const std::string& reason) const {
  refuse("{} {}; make it again with `megalith preprocess`", index_path(prefix_).string(), reason);
}

}  // namespace megalith
