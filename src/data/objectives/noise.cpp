// Turns clean text into a sample of BERT, T5 or BART. docs/reference/models.md shows each.
#include "data/objectives/objective.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
#include <utility>

#include "data/objectives/spans.h"

namespace megalith {
namespace {

using Ids = std::vector<int64_t>;

constexpr double kMaskTokenProbability = 0.8;

void extend(Ids& ids, std::span<const int64_t> more) {
  ids.insert(ids.end(), more.begin(), more.end());
}

/// Makes one sample. Dataset has checked that the tokenizer has every role that is used.
class SampleMaker {
 public:
  SampleMaker(const CleanText& text, const DataSettings& settings, NumpyRandom& random)
      : text_(text),
        settings_(settings),
        noise_(settings.noise),
        roles_(settings.roles),
        random_(random) {}

  void append_masked_tokens(int64_t sample_number, HostBatch& batch) {
    Ids ids = {roles_.cls.value()};
    for (const Ids* segment : {&text_.first, &text_.second}) {
      if (segment->empty()) continue;
      extend(ids, *segment);
      ids.push_back(roles_.sep.value());
    }
    Ids inputs = ids;
    Ids labels(ids.size(), kNoLabel);
    mask_spans(ids, rules(ids, SpanLength::kFewWords), [&](std::span<const int64_t> positions) {
      for (const int64_t position : positions) {
        inputs[position] = replacement_for(ids[position]);
        labels[position] = ids[position];
      }
      batch.targets += std::ssize(positions);
    });
    batch.add_segment(inputs, sample_number);
    extend(batch.labels, labels);
    batch.token_types.resize(batch.token_types.size() + text_.first.size() + 2, 0);
    batch.token_types.resize(batch.tokens.size(), 1);
    if (noise_.sentence_task != SentenceTask::kNone) {
      batch.sentence_labels.push_back(text_.sentence_label);
    }
  }

  void append_spans(int64_t sample_number, HostBatch& batch) {
    SpanRules limits = rules(text_.first, SpanLength::kGeometric);
    limits.max_spans = std::ssize(roles_.sentinels);
    limits.max_tokens_and_spans = settings_.decoder_length - 1;
    Ids answer;
    auto sentinel = roles_.sentinels.begin();
    Ids source = without_spans(limits, [&](std::span<const int64_t> masked, Ids& kept) {
      kept.push_back(*sentinel);
      answer.push_back(*sentinel++);
      extend(answer, masked);
    });
    if (!roles_.bos) source.push_back(roles_.eos.value());
    append_seq2seq(source, answer, sample_number, batch);
  }

  void append_infilling(int64_t sample_number, HostBatch& batch) {
    Ids source = noise_.masking == Masking::kMegaMolBart ? masked_molecule() : masked_text();
    if (source.empty()) source.push_back(roles_.mask.value());
    append_seq2seq(source, text_.first, sample_number, batch);
  }

 private:
  using Take = std::function<void(std::span<const int64_t> positions)>;

  SpanRules rules(const Ids& ids, SpanLength of_spans) const {
    const double share = noise_.mask_probability;
    SpanRules chosen{of_spans, std::max(std::nearbyint(share * std::ssize(ids)), 1.0)};
    if (noise_.masking == Masking::kWholeWord) chosen.length = SpanLength::kWord;
    if (noise_.masking == Masking::kToken) chosen.length = SpanLength::kToken;
    if (text_.target_length) chosen.budget = std::min(chosen.budget, share * *text_.target_length);
    if (noise_.max_masked) chosen.budget = std::min<double>(chosen.budget, *noise_.max_masked);
    if (share == 0) chosen.budget = 0;
    return chosen;
  }

  void mask_spans(const Ids& ids, SpanRules limits, const Take& take) {
    if (choose_spans(ids, roles_, limits, random_, take) > 0 || text_.target_length) return;
    // Every word is longer than the budget, as in a script without spaces.
    limits.length = SpanLength::kToken;
    choose_spans(ids, roles_, limits, random_, take);
  }

  int64_t replacement_for(int64_t id) {
    if (random_.real() < kMaskTokenProbability) return roles_.mask.value();
    return random_.real() < 0.5 ? id : random_.up_to(settings_.vocabulary_size - 1);
  }

  /// The text with whatever `replace` appends in place of each span, from left to right.
  Ids without_spans(
      const SpanRules& limits,
      const std::function<void(std::span<const int64_t> masked, Ids& kept)>& replace) {
    const Ids& ids = text_.first;
    std::vector<std::pair<int64_t, int64_t>> spans;
    mask_spans(ids, limits, [&](std::span<const int64_t> positions) {
      // A [SEP] among the words would make the span longer than was allowed for.
      spans.emplace_back(positions.front(), positions.front() + std::ssize(positions));
    });
    std::ranges::sort(spans);
    Ids kept;
    auto next = ids.begin();
    for (const auto& [begin, end] : spans) {
      extend(kept, {next, ids.begin() + begin});
      next = ids.begin() + end;
      replace({ids.begin() + begin, next}, kept);
    }
    extend(kept, {next, ids.end()});
    return kept;
  }

  void add_mask_unless_deleted(Ids& ids) {
    if (random_.real() >= noise_.delete_probability) ids.push_back(roles_.mask.value());
  }

  Ids masked_text() {
    return without_spans(
        rules(text_.first, SpanLength::kGeometric),
        [&](std::span<const int64_t>, Ids& kept) { add_mask_unless_deleted(kept); });
  }

  Ids masked_molecule() {
    const Ids& ids = text_.first;
    Ids source;
    bool is_flagged = false;  // After a span of no tokens, the same place starts another.
    for (int64_t position = 0; position < std::ssize(ids);) {
      if (!is_flagged && random_.real() >= noise_.mask_probability) {
        source.push_back(ids[position++]);
        continue;
      }
      const int64_t length = random_.poisson(noise_.mean_span);
      const bool is_full = std::ssize(source) + std::ssize(ids) - position >= settings_.seq_length;
      if (length > 0 || !is_full) add_mask_unless_deleted(source);
      position += length;
      is_flagged = length == 0;
    }
    return source;
  }

  void append_seq2seq(const Ids& source, const Ids& answer, int64_t sample_number,
                      HostBatch& batch) const {
    batch.source.add_segment(source, sample_number);
    Ids inputs = {roles_.decoder_start().value()};
    extend(inputs, answer);
    batch.add_segment(inputs, sample_number);
    extend(batch.labels, answer);
    batch.labels.push_back(roles_.eos.value());
    batch.targets += std::ssize(inputs);
  }

  const CleanText& text_;
  const DataSettings& settings_;
  const NoiseSettings& noise_;
  const TokenRoles& roles_;
  NumpyRandom& random_;
};

}  // namespace

void append_noisy(const CleanText& text, const DataSettings& settings, NumpyRandom& random,
                  int64_t sample_number, HostBatch& batch) {
  SampleMaker maker(text, settings, random);
  ++batch.samples;
  if (settings.objective == Objective::kMaskedTokens) {
    maker.append_masked_tokens(sample_number, batch);
  } else if (settings.objective == Objective::kSpans) {
    maker.append_spans(sample_number, batch);
  } else {
    maker.append_infilling(sample_number, batch);
  }
}

}  // namespace megalith
