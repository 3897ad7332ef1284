#include "data/files/token_file.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/strings.h"

namespace megalith {
namespace {

constexpr int64_t kHeaderBytes = kIndexMagic.size() + sizeof(IndexHeader);

/// This many sampled documents must end with the same token for it to count as EOD.
constexpr int64_t kEodProbes = 16;

/// Widens in place. The stored ids are at the start of the buffer, so it works backwards.
template <class Stored>
void widen_ids(std::span<int64_t> ids) {
  const auto* stored = reinterpret_cast<const char*>(ids.data());
  for (size_t i = ids.size(); i-- > 0;) {
    Stored id = 0;
    std::memcpy(&id, stored + i * sizeof id, sizeof id);
    ids[i] = int64_t{id};
  }
}

void widen_ids(TokenType type, std::span<int64_t> ids) {
  switch (type) {
    case TokenType::kU8:
      return widen_ids<uint8_t>(ids);
    case TokenType::kI8:
      return widen_ids<int8_t>(ids);
    case TokenType::kU16:
      return widen_ids<uint16_t>(ids);
    case TokenType::kI16:
      return widen_ids<int16_t>(ids);
    case TokenType::kI32:
      return widen_ids<int32_t>(ids);
    case TokenType::kI64:
      return widen_ids<int64_t>(ids);
  }
}

}  // namespace

TokenFile::TokenFile(const Path& prefix)
    : prefix_(find_token_prefix(prefix)),
      index_(index_path(prefix_)),
      tokens_(tokens_path(prefix_)) {
  read_header();
  measure_tokens();
  find_omitted_eods();
  fingerprint_ = fingerprint_of(prefix_, index_.mapping().bytes(), tokens_.mapping().bytes());
  stamp_ = read_stamp(stamp_path(prefix_), fingerprint_);
  if (!stamp_ || stamp_->chat) open_loss_mask();
  // The probes of thousands of files would add up to gigabytes.
  index_.mapping().release_pages();
  tokens_.mapping().release_pages();
}

void TokenFile::read_header() {
  const int64_t size = index_.size();
  std::string bytes(std::min<int64_t>(size, kMaxLfsPointerBytes + 1), ' ');
  index_.read(0, bytes);
  if (bytes.starts_with("TNTIDX")) refuse_index("is in Megatron's old lazy or cached format");
  refuse_lfs_pointer(index_path(prefix_).string(), bytes);
  if (!kIndexMagic.starts_with(bytes.substr(0, kIndexMagic.size()))) {
    refuse_index("is not the index of a token file: it does not start with MMIDIDX");
  }
  if (size < kHeaderBytes) refuse_index(fmt::format("is cut off after {} bytes", size));
  header_ = index_.load<IndexHeader>(kIndexMagic.size());
  if (const uint64_t version = header_.version; version != kIndexVersion) {
    refuse_index(fmt::format("has version {}, not {}", version, kIndexVersion));
  }
  width_ = width_of(header_.type);
  if (width_ == 0) {
    refuse_index(fmt::format("has type code {}, which is not an integer type", int(header_.type)));
  }

  const int64_t sequences = header_.sequences;
  const int64_t entries = header_.document_entries;
  if (std::min(sequences, entries) < 0 || std::max(sequences, entries) > size ||
      kHeaderBytes + 12 * sequences + 8 * entries > size) {
    refuse_index(fmt::format("is cut off: {} bytes cannot list {} sequences", size, sequences));
  }
  lengths_ = kHeaderBytes;
  offsets_ = lengths_ + 4 * sequences;
  // Some writers never fill the document table. Each of their sequences is a document.
  if (entries < 2) return;
  documents_ = offsets_ + 8 * sequences;
  if (first_sequence_of(0) != 0 || first_sequence_of(entries - 1) != sequences) {
    refuse_index("is damaged: its documents do not cover its sequences");
  }
}

void TokenFile::measure_tokens() {
  if (sequence_count() == 0) return;
  const int64_t size = tokens_.size();
  const auto offset = index_.load<int64_t>(offsets_ + 8 * (sequence_count() - 1));
  const int64_t length = index_.load<int32_t>(lengths_ + 4 * (sequence_count() - 1));
  if (index_.load<int64_t>(offsets_) != 0 || offset < 0 || length < 0) {
    refuse_index("is damaged: its first or last sequence is out of place");
  }
  if (offset > size - length * width_) {
    refuse("{} is cut off: it has {} bytes and its index lists {}; copy or preprocess it again",
           tokens_path(prefix_).string(), size, static_cast<uint64_t>(offset) + length * width_);
  }
  listed_tokens_ = offset / width_ + length;
}

/// The defect leaves one unlisted token for each document that is not empty, and all are the same.
void TokenFile::find_omitted_eods() {
  const int64_t surplus = surplus_bytes() / width_;
  if (surplus == 0 || surplus_bytes() % width_ != 0) return;
  if (surplus > std::min(document_count(), sequence_count())) return;
  if (surplus != sequence_count() && surplus != document_count()) {
    for (int64_t document = 0; document < document_count(); ++document) {
      if (sequences_of(document).count == 0) empty_documents_.push_back(document);
    }
    if (surplus != document_count() - std::ssize(empty_documents_)) return;
  }
  omitted_eods_ = surplus;
  const auto token_before = [&](int64_t sequence) {
    const int64_t end = listed_start_of(sequence) + eods_before(sequence);
    int64_t id = -1;
    if (end > 0) tokens_.read((end - 1) * width_, {reinterpret_cast<char*>(&id), size_t(width_)});
    return id;
  };
  const int64_t eod = token_before(sequence_count());
  for (int64_t probe = 0; probe < kEodProbes && omitted_eods_ > 0; ++probe) {
    const Extent document = sequences_of(document_count() * probe / kEodProbes);
    if (document.count > 0 && token_before(document.end()) != eod) omitted_eods_ = 0;
  }
}

/// A mask that another program wrote has no stamp, so only its sizes are checked.
void TokenFile::open_loss_mask() {
  const Path mask = loss_mask_prefix(prefix_);
  const auto refuse_mask = [&](std::string_view problem) {
    refuse(
        "{} holds conversations, and their loss mask {}.{{bin,idx}} {}. Without it the prompts "
        "would be learnt; copy all the files that `megalith preprocess --chat` wrote, or run it "
        "again",
        prefix_.string(), mask.string(), problem);
  };
  const bool has_tokens = is_present(tokens_path(mask));
  const bool has_index = is_present(index_path(mask));
  if (!stamp_ && !has_tokens && !has_index) return;
  if (!has_tokens || !has_index) refuse_mask("is missing");
  loss_mask_ = std::make_unique<TokenFile>(mask);
  if (loss_mask_->token_count() != token_count() ||
      loss_mask_->sequence_count() != sequence_count())
    refuse_mask("has another length");
  const bool has_stale_stamp = !stamp_ && is_present(stamp_path(prefix_));
  if (has_stale_stamp || (stamp_ && stamp_->loss_mask != to_hex(loss_mask_->fingerprint())))
    refuse_mask("was written for other tokens");
  fingerprint_ = hash_bytes(to_hex(loss_mask_->fingerprint()), fingerprint_);
}

void TokenFile::restore_eod() {
  if (!index_omits_eod() || std::exchange(restores_eod_, true)) return;
  // Checkpoints keep the fingerprint, and so know how their run has read the file.
  fingerprint_ = hash_bytes("with each eod", fingerprint_);
}

void TokenFile::check_unchanged() const {
  tokens_.check_unchanged();
  index_.check_unchanged();
  if (loss_mask_) loss_mask_->check_unchanged();
}

int64_t TokenFile::document_count() const {
  return documents_ ? header_.document_entries - 1 : sequence_count();
}

int64_t TokenFile::surplus_bytes() const { return tokens_.size() - listed_tokens_ * width_; }

std::vector<std::string> TokenFile::warnings() const {
  std::vector<std::string> warnings;
  if (restores_eod_) return warnings;
  if (index_omits_eod()) {
    warnings.push_back(fmt::format(
        "{} leaves out each document's eod, a defect of Megatron-DeepSpeed's --append-eod. The "
        "megatron order, and a run that began with this index as it stands, cut its documents in "
        "the wrong places. A new run in the stream order reads it right, as does any after "
        "`megalith preprocess --repair --input {}`",
        index_path(prefix_).string(), shell_quote(prefix_.string())));
  } else if (surplus_bytes() > 0) {
    warnings.push_back(fmt::format("{} has {} bytes more than its index lists; they are not used",
                                   tokens_path(prefix_).string(), surplus_bytes()));
  }
  if (!stamp_ && is_present(stamp_path(prefix_))) {
    warnings.push_back(fmt::format("{} was written for other tokens and is ignored",
                                   stamp_path(prefix_).string()));
  }
  if (!stamp_ && loss_mask_) {
    warnings.push_back(
        fmt::format("{} is missing, so the chat template of these tokens is not known",
                    stamp_path(prefix_).string()));
  }
  if (const auto problem = missing_mask_problem()) warnings.push_back(*problem);
  return warnings;
}

std::optional<std::string> TokenFile::missing_mask_problem() const {
  if (stamp_ || loss_mask_ || !is_named_as_chats(prefix_)) return std::nullopt;
  return fmt::format(
      "{} is named like conversations but has no loss mask, {}.{{bin,idx}}, so prompts would be "
      "learnt too. If `megalith preprocess --chat` wrote it, copy all six of its files; if it is "
      "plain text, give it a name without _messages_document",
      prefix_.string(), loss_mask_prefix(prefix_).string());
}

int64_t TokenFile::first_sequence_of(int64_t document) const {
  return documents_ ? index_.load<int64_t>(*documents_ + 8 * document) : document;
}

Extent TokenFile::sequences_of(int64_t document) const {
  expect(document >= 0 && document < document_count(), "a document lies inside its file");
  if (!documents_) return {document, 1};
  const auto [first, end] = index_.load<std::array<int64_t, 2>>(*documents_ + 8 * document);
  if (first < 0 || end < first || end > sequence_count()) {
    refuse_index(fmt::format("is damaged at document {}", document));
  }
  return Extent::between(first, end);
}

void TokenFile::prefetch_document(int64_t document) const {
  if (documents_) index_.prefetch(*documents_ + 8 * document);
}

void TokenFile::prefetch_sequence(int64_t sequence) const {
  index_.prefetch(offsets_ + 8 * sequence);
  index_.prefetch(lengths_ + 4 * sequence);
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

int64_t TokenFile::listed_start_of(int64_t sequence) const {
  if (sequence == sequence_count()) return listed_tokens_;
  const int64_t end_of_file = listed_tokens_ * width_;
  const int64_t place = offsets_ + 8 * sequence;
  const auto [offset, next] = sequence + 1 < sequence_count()
                                  ? index_.load<std::array<int64_t, 2>>(place)
                                  : std::array{index_.load<int64_t>(place), end_of_file};
  const int64_t length = index_.load<int32_t>(lengths_ + 4 * sequence);
  if (offset < 0 || next < offset || next > end_of_file || next - offset != length * width_ ||
      offset % width_ != 0) {
    refuse_index(fmt::format("is damaged at sequence {}", sequence));
  }
  return offset / width_;
}

/// The number of non-empty documents that end before `sequence`.
int64_t TokenFile::eods_before(int64_t sequence) const {
  if (omitted_eods_ == sequence_count()) return sequence;
  const auto all = std::views::iota(int64_t{0}, document_count());
  const auto has_ended = [&](int64_t document) {
    return first_sequence_of(document + 1) <= sequence;
  };
  const auto ended =
      static_cast<int64_t>(std::ranges::partition_point(all, has_ended) - all.begin());
  return ended - (std::ranges::lower_bound(empty_documents_, ended) - empty_documents_.begin());
}

int64_t TokenFile::start_of(int64_t sequence) const {
  return listed_start_of(sequence) + (restores_eod_ ? eods_before(sequence) : 0);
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
  expect(first >= 0 && std::ssize(ids) <= token_count() - first, "tokens lie inside their file");
  tokens_.read(first * width_, {reinterpret_cast<char*>(ids.data()), ids.size() * width_});
  widen_ids(header_.type, ids);
  const auto invalid =
      std::ranges::find_if(ids, [=](int64_t id) { return id < 0 || id >= vocabulary_size; });
  if (invalid == ids.end()) return;
  check_unchanged();
  refuse(
      "{} holds the id {} at token {}, outside the vocabulary of {} ids; use the tokenizer or the "
      "--vocab-size that the file was made with",
      tokens_path(prefix_).string(), *invalid, first + (invalid - ids.begin()), vocabulary_size);
}

std::vector<int64_t> TokenFile::ids_of(Extent tokens, int64_t vocabulary_size) const {
  std::vector<int64_t> ids(tokens.count);
  read(tokens.first, ids, vocabulary_size);
  return ids;
}

void TokenFile::refuse_index(const std::string& reason) const {
  check_unchanged();
  refuse("{} {}; make it again with `megalith preprocess`", index_path(prefix_).string(), reason);
}

}  // namespace megalith
