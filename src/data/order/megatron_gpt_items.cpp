// GPT's items: the sequences of all epochs are shuffled and joined, the text is cut into samples,
// and those are shuffled. A last epoch of which little is used is shuffled on its own.
#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/integers.h"
#include "data/numpy_random.h"
#include "data/objectives/fim.h"
#include "data/order/megatron_items.h"

namespace megalith {
namespace {

constexpr double kShareOfJoinedEpoch = 0.8;

void shuffle_both_parts(std::vector<uint32_t>& numbers, int64_t middle, NumpyRandom& random) {
  random.shuffle(std::span(numbers).first(middle));
  random.shuffle(std::span(numbers).subspan(middle));
}

class GptItems final : public MegatronItems {
 public:
  GptItems(const ItemSource& source, std::optional<int64_t> epochs)
      : source_(source), length_(source.dataset->settings().seq_length), tokens_(source.tokens) {
    source.check_index_size(static_cast<double>(source.wanted));
    epochs_ = epochs.value_or(divide_up(source.wanted * length_ + 1, tokens_));
    source.check_index_size(static_cast<double>(epochs_) *
                            static_cast<double>(source.sequences.count));
    source.check_index_size(static_cast<double>(epochs_) * static_cast<double>(tokens_) / length_);
    if (samples_in(epochs_) > 0) return;
    refuse("--train-data-exact-num-epochs {} gives {} too few tokens for one sample; give more",
           epochs_, source.corpus->prefix.string());
  }

  void append(int64_t item, int64_t sample_number, HostBatch& batch) override {
    const auto file = source_.open();
    if (samples_.empty()) build_index(*file);
    const DataSettings& settings = source_.dataset->settings();
    std::vector<int64_t> text(length_ + 1);
    auto [entry, offset] = starts_[samples_[item % std::ssize(samples_)]];
    for (std::span<int64_t> rest = text; !rest.empty(); ++entry, offset = 0) {
      const Extent tokens = tokens_at(*file, entry);
      const int64_t count = std::min(tokens.count - offset, std::ssize(rest));
      file->read(tokens.first + offset, rest.first(count), settings.vocabulary_size);
      rest = rest.subspan(count);
    }
    file->check_unchanged();
    Fim(settings, source_.seed).apply(text, sample_number);
    batch.append(text, sample_number, settings.eod, settings.eod_rules);
  }

 private:
  struct Start {
    uint32_t entry;  // Of sequences_.
    uint32_t offset;
  };

  int64_t samples_in(int64_t epochs) const { return (epochs * tokens_ - 1) / length_; }

  Extent tokens_at(const TokenFile& file, size_t entry) const {
    return file.tokens_of({source_.sequences.first + sequences_[entry], 1});
  }

  void build_index(const TokenFile& file) {
    file.check_unchanged();
    const bool is_last_apart =
        epochs_ > 1 && source_.wanted - samples_in(epochs_ - 1) <
                           static_cast<int64_t>(kShareOfJoinedEpoch * samples_in(1));
    const int64_t joined = is_last_apart ? epochs_ - 1 : epochs_;
    NumpyRandom random(source_.seed);
    const int64_t count = source_.sequences.count;
    sequences_.resize(epochs_ * count);
    for (auto copy = sequences_.begin(); copy != sequences_.end(); copy += count) {
      std::iota(copy, copy + count, 0);
    }
    shuffle_both_parts(sequences_, joined * count, random);
    find_starts(file);
    samples_.resize(starts_.size());
    std::iota(samples_.begin(), samples_.end(), 0);
    shuffle_both_parts(samples_, samples_in(joined), random);
  }

  void find_starts(const TokenFile& file) {
    starts_.resize(samples_in(epochs_));
    uint32_t entry = 0;
    int64_t offset = 0;
    int64_t size = tokens_at(file, entry).count;
    for (Start& start : starts_) {
      for (; offset >= size; size = tokens_at(file, ++entry).count) offset -= size;
      start = {entry, static_cast<uint32_t>(offset)};
      offset += length_;
    }
  }

  ItemSource source_;
  int64_t length_;
  int64_t tokens_;
  int64_t epochs_ = 0;
  std::vector<uint32_t> sequences_;  // Counted from the first of the split.
  std::vector<Start> starts_;
  std::vector<uint32_t> samples_;
};

}  // namespace

std::unique_ptr<MegatronItems> make_gpt_items(const ItemSource& source,
                                              std::optional<int64_t> epochs) {
  return std::make_unique<GptItems>(source, epochs);
}

}  // namespace megalith
