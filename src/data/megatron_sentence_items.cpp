// BERT's and T5's items: whole passes over the documents group their sentences, the groups are
// shuffled, and each is cut down to its target length and masked by a generator of its own.
#include <algorithm>
#include <cmath>
#include <random>
#include <utility>
#include <vector>

#include "base/error.h"
#include "data/megatron_items.h"
#include "data/noise.h"
#include "data/objective.h"

namespace megalith {
namespace {

class SentenceItems final : public MegatronItems {
 public:
  explicit SentenceItems(const ItemSource& source)
      : source_(source), file_(*source.file), settings_(*source.settings) {
    if (source.wanted <= UINT32_MAX) return;
    refuse(
        "--data-order megatron would need an index of {} entries for {}; use --data-order stream, "
        "or a shorter run",
        source.wanted, file_.prefix().string());
  }

  void append(int64_t item, int64_t sample_number, HostBatch& batch) override {
    if (groups_.empty()) build_index();
    const auto [sentences, target] = groups_[item % std::ssize(groups_)];
    NumpyRandom random(source_.seed + item);
    CleanText text{.target_length = target};
    Interval first = file_.tokens_of(sentences);
    Interval second;
    if (fewest_sentences(settings_) > 1) {
      const int64_t middle = sentences.begin + 1 + random.up_to(sentences.size() - 2);
      second = file_.tokens_of({middle, sentences.end});
      first.end = second.begin;
      text.sentence_label = random.real() < 0.5 ? 1 : 0;
      if (text.sentence_label == 1) std::swap(first, second);
    }
    if (settings_.objective == Objective::kSpans) {
      first.end = std::min(first.end, first.begin + target);
    }
    while (first.size() + second.size() > target) {
      Interval& longer = first.size() > second.size() ? first : second;
      if (random.real() < 0.5) {
        ++longer.begin;
      } else {
        --longer.end;
      }
    }
    text.first = read(first);
    text.second = read(second);
    append_noisy(text, settings_, random, sample_number, batch);
  }

 private:
  struct Group {
    Interval sentences;
    int64_t target = 0;
  };

  std::vector<int64_t> read(Interval tokens) const {
    std::vector<int64_t> ids(tokens.size());
    file_.read(tokens.begin, ids, settings_.vocabulary_size);
    return ids;
  }

  void build_index() {
    std::mt19937 lengths(static_cast<uint32_t>(source_.seed));
    const Interval documents = file_.documents_of(source_.sequences);
    while (std::ssize(groups_) < source_.wanted) {
      for (int64_t number = documents.begin; number < documents.end; ++number) {
        const Interval document = file_.sequences_of(number);
        if (megatron_uses(file_, document, settings_)) add_groups(document, lengths);
      }
    }
    std::mt19937_64 order(source_.seed + 1);
    for (size_t i = groups_.size() - 1; i > 0; --i)
      std::swap(groups_[i], groups_[order() % (i + 1)]);
  }

  void add_groups(Interval document, std::mt19937& lengths) {
    const int64_t fewest = fewest_sentences(settings_);
    Group group{{document.begin, document.begin}, draw_target(lengths)};
    while (group.sentences.end < document.end) {
      const int64_t left = document.end - ++group.sentences.end;
      const bool is_full = file_.tokens_of(group.sentences).size() >= group.target &&
                           group.sentences.size() >= fewest;
      if (left > 0 && (left == 1 || !is_full)) continue;
      groups_.push_back(group);
      group = {{group.sentences.end, group.sentences.end}, draw_target(lengths)};
    }
  }

  int64_t draw_target(std::mt19937& lengths) const {
    const int64_t room = text_room(settings_);
    const double probability = settings_.noise.short_probability;
    if (probability == 0) return room;
    const auto draw = static_cast<int64_t>(lengths());
    const int64_t one_in = std::llround(std::min(1 / probability, 0x1p32));
    return draw % one_in == 0 ? 2 + draw % (room - 1) : room;
  }

  ItemSource source_;
  const TokenFile& file_;
  const DataSettings& settings_;
  std::vector<Group> groups_;
};

}  // namespace

std::unique_ptr<MegatronItems> make_sentence_items(const ItemSource& source) {
  return std::make_unique<SentenceItems>(source);
}

}  // namespace megalith
