// BERT's and T5's items: whole passes over the documents group their sentences, the groups are
// shuffled, and each is cut down to its target length and masked by a generator of its own.
#include <algorithm>
#include <cmath>
#include <random>
#include <utility>
#include <vector>

#include "data/objectives/objective.h"
#include "data/order/megatron_items.h"

namespace megalith {
namespace {

class SentenceItems final : public MegatronItems {
 public:
  explicit SentenceItems(const ItemSource& source)
      : source_(source), settings_(source.dataset->settings()) {
    source.check_index_size(static_cast<double>(source.wanted));
  }

  void append(int64_t item, int64_t sample_number, HostBatch& batch) override {
    const auto opened = source_.open();
    const TokenFile& file = *opened;
    if (groups_.empty()) build_index(file);
    const auto [sentences, target] = groups_[item % std::ssize(groups_)];
    NumpyRandom random(source_.seed + item);
    CleanText text{.target_length = target};
    Extent first = file.tokens_of(sentences);
    Extent second;
    if (min_sentences(settings_) > 1) {
      const int64_t middle = sentences.first + 1 + random.up_to(sentences.count - 2);
      second = file.tokens_of(Extent::between(middle, sentences.end()));
      first.count -= second.count;
      text.sentence_label = random.real() < 0.5 ? 1 : 0;
      if (text.sentence_label == 1) std::swap(first, second);
    }
    if (truncates_at_end(settings_)) first.count = std::min(first.count, target);
    while (first.count + second.count > target) {
      Extent& longer = first.count > second.count ? first : second;
      if (random.real() < 0.5) ++longer.first;  // Its first token goes, or else its last.
      --longer.count;
    }
    text.first = file.ids_of(first, settings_.vocabulary_size);
    text.second = file.ids_of(second, settings_.vocabulary_size);
    file.check_unchanged();
    append_noisy(text, settings_, random, sample_number, batch);
  }

 private:
  struct Group {
    Extent sentences;
    int64_t target = 0;
  };

  void build_index(const TokenFile& file) {
    file.check_unchanged();
    std::mt19937 lengths(static_cast<uint32_t>(source_.seed));
    const Extent documents = file.documents_of(source_.sequences);
    while (std::ssize(groups_) < source_.wanted) {
      for (int64_t number = documents.first; number < documents.end(); ++number) {
        const Extent document = file.sequences_of(number);
        if (megatron_uses(file, document, settings_)) add_groups(file, document, lengths);
      }
    }
    std::mt19937_64 order(source_.seed + 1);
    for (size_t i = groups_.size() - 1; i > 0; --i)
      std::swap(groups_[i], groups_[order() % (i + 1)]);
  }

  void add_groups(const TokenFile& file, Extent document, std::mt19937& lengths) {
    const int64_t min_count = min_sentences(settings_);
    Group group{{document.first, 0}, draw_target(lengths)};
    while (group.sentences.end() < document.end()) {
      ++group.sentences.count;
      const int64_t left = document.end() - group.sentences.end();
      const bool is_full = file.tokens_of(group.sentences).count >= group.target &&
                           group.sentences.count >= min_count;
      if (left > 0 && (left == 1 || !is_full)) continue;
      groups_.push_back(group);
      group = {{group.sentences.end(), 0}, draw_target(lengths)};
    }
  }

  int64_t draw_target(std::mt19937& lengths) const {
    const int64_t max_length = max_text_length(settings_);
    const double probability = settings_.noise.short_probability;
    if (probability == 0) return max_length;
    const auto draw = static_cast<int64_t>(lengths());
    const int64_t one_in = std::llround(std::min(1 / probability, 0x1p32));
    return draw % one_in == 0 ? 2 + draw % (max_length - 1) : max_length;
  }

  ItemSource source_;
  const DataSettings& settings_;
  std::vector<Group> groups_;
};

}  // namespace

std::unique_ptr<MegatronItems> make_sentence_items(const ItemSource& source) {
  return std::make_unique<SentenceItems>(source);
}

}  // namespace megalith
