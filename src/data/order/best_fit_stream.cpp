#include "data/order/best_fit_stream.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/hash.h"
#include "data/objectives/conversations.h"
#include "data/order/permutation.h"

namespace megalith {
namespace {

// A pool has text for this many samples, unless the epoch ends first. Its last sample may be nearly
// empty. A change to this changes the order, and so breaks the resuming of saved runs.
constexpr int64_t kSamplesOfPool = 256;

}  // namespace

BestFitStream::BestFitStream(const TokenFile& file, Extent sequences, const DataSettings& settings,
                             uint64_t seed, CorpusCursor cursor)
    : file_(&file),
      settings_(&settings),
      windows_(file, sequences, seed),
      order_(random_stream(seed, "packed sample order")),
      fim_(settings, seed),
      cursor_(cursor) {}

void BestFitStream::append_next(HostBatch& batch, int64_t sample_number) {
  advance(0);
  const int64_t number = Permutation(std::ssize(samples_), order_, cursor_.window)[taken()];
  if (file_->loss_mask() != nullptr) {
    std::vector<Extent> conversations(samples_[number].size());
    std::ranges::transform(samples_[number], conversations.begin(), &DocumentPiece::tokens);
    append_conversations(*file_, conversations, *settings_, sample_number, batch);
  } else {
    append_text(samples_[number], sample_number, batch);
  }
  advance(1);
}

void BestFitStream::append_text(std::span<const DocumentPiece> pieces, int64_t sample_number,
                                HostBatch& batch) const {
  std::vector<int64_t> text;
  for (const auto& [tokens, has_fim, continues] : pieces) {
    const std::vector<int64_t> ids = file_->ids_of(
        {tokens.first, tokens.count + (continues ? 1 : 0)}, settings_->vocabulary_size);
    if (has_fim) {
      fim_.rearrange(ids, cursor_.window, tokens.first, text);
    } else {
      text.insert(text.end(), ids.begin(), ids.end());
    }
  }
  file_->check_unchanged();
  const int64_t unlabelled = settings_->seq_length + 1 - std::ssize(text);
  text.resize(settings_->seq_length + 1, settings_->eod.value_or(0));
  batch.append(text, sample_number, settings_->eod, settings_->eod_rules);
  for (int64_t& label : std::span(batch.labels).last(unlabelled))
    batch.targets -= std::exchange(label, kNoLabel) != kNoLabel ? 1 : 0;
}

void BestFitStream::skip(int64_t samples) {
  if (samples > 0) advance(samples);
}

void BestFitStream::advance(int64_t samples) {
  if (pool_windows_ == 0) pack_pool();
  // After a change of the settings, the pool may have fewer samples than were taken from it.
  int64_t number = std::min(taken(), std::ssize(samples_)) + samples;
  while (number >= std::ssize(samples_)) {
    number -= std::ssize(samples_);
    cursor_.window += pool_windows_;
    cursor_.window_start += pool_tokens_;
    pack_pool();
  }
  cursor_.token = cursor_.window_start + number;
  cursor_.cell_start = cursor_.window_start;
  cursor_.cell_length = settings_->seq_length;
}

void BestFitStream::add_conversations(Extent document, std::vector<DocumentPiece>& pieces) const {
  for (int64_t sequence = document.first; sequence < document.end(); ++sequence) {
    const Extent conversation = file_->tokens_of({sequence, 1});
    if (fits_a_sample(conversation, *settings_)) pieces.push_back({conversation});
  }
}

void BestFitStream::cut_document(Extent tokens, std::vector<DocumentPiece>& pieces) const {
  for (int64_t first = tokens.first; first < tokens.end(); first = pieces.back().tokens.end()) {
    // FIM's markers must not be the reason for a cut.
    const int64_t spare = settings_->seq_length - (tokens.end() - first);
    const bool has_fim =
        (spare < 0 || spare >= Fim::kMarkers) && fim_.chooses(cursor_.window, first);
    const Extent piece =
        overlap(tokens, {first, settings_->seq_length - (has_fim ? Fim::kMarkers : 0)});
    pieces.push_back({piece, has_fim, !has_fim && piece.end() < tokens.end()});
  }
}

std::vector<BestFitStream::DocumentPiece> BestFitStream::cut_pool() {
  std::vector<DocumentPiece> pieces;
  pool_windows_ = pool_tokens_ = 0;
  do {
    for (const Extent document : windows_.documents(cursor_.window + pool_windows_++)) {
      const Extent tokens = file_->tokens_of(document);
      pool_tokens_ += tokens.count;
      if (file_->loss_mask() != nullptr) {
        add_conversations(document, pieces);
      } else {
        cut_document(tokens, pieces);
      }
    }
  } while (pool_tokens_ / settings_->seq_length < kSamplesOfPool &&
           (cursor_.window + pool_windows_) % windows_.per_epoch() != 0);
  file_->check_unchanged();
  return pieces;
}

void BestFitStream::pack_pool() {
  // The longest come first, and those of one length stay in their shuffled order.
  std::multimap<int64_t, DocumentPiece, std::greater<>> by_length;
  for (const DocumentPiece& piece : cut_pool()) by_length.emplace(piece.length(), piece);
  samples_.clear();
  std::multimap<int64_t, size_t> by_room;
  for (const auto& [length, piece] : by_length) {
    auto best = by_room.lower_bound(length);
    if (best == by_room.end()) {
      best = by_room.emplace(settings_->seq_length, samples_.size());
      samples_.emplace_back();
    }
    const auto [room, sample] = *best;
    by_room.erase(best);
    samples_[sample].push_back(piece);
    if (room > piece.length()) by_room.emplace(room - piece.length(), sample);
  }
}

}  // namespace megalith
