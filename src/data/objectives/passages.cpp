#include "data/objectives/passages.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "data/objectives/objective.h"
#include "data/objectives/spans.h"

namespace megalith {

Passages::Passages(const TokenFile& file, Extent sequences, const DataSettings& settings,
                   uint64_t seed)
    : file_(&file),
      sequences_(sequences),
      settings_(&settings),
      lengths_(random_stream(seed, "passage lengths")),
      noise_(random_stream(seed, "noise")) {}

void Passages::cut(Extent document, int64_t max_length, std::vector<Passage>& passages) const {
  const int64_t min_count = min_sentences(*settings_);
  const bool are_molecules = settings_->noise.masking == Masking::kMegaMolBart;
  const Extent whole = file_->tokens_of(document);
  int64_t first = document.first;
  for (int64_t start = whole.first, end = 0; start < whole.end(); start = end) {
    while (start_of(first + 1) <= start) ++first;
    end = are_molecules ? std::min(start + max_length, start_of(first + 1))
                        : std::min(start + target_length(start, max_length), whole.end());
    int64_t after = first + 1;
    while (start_of(after) < end) ++after;
    // Go back to the end of a sentence, and further if that would leave too few for the next.
    while (after - first > min_count && end < whole.end() &&
           (start_of(after) > end || document.end() - after < min_count)) {
      end = start_of(--after);
    }
    if (min_count > 1 && whole.end() - end == 1 && end - start > 2) --end;
    if (end - start < min_count) continue;
    passages.push_back({Extent::between(start, end), Extent::between(first, after)});
  }
}

void Passages::append_sample(const Passage& passage, int64_t visit, int64_t sample_number,
                             HostBatch& batch) const {
  NumpyRandom random(random_bits(noise_, passage.tokens.first, visit).words[0]);
  const Extent tokens{passage.tokens.first,
                      std::min(passage.tokens.count, max_text_length(*settings_))};
  CleanText text;
  if (min_sentences(*settings_) == 1) {
    text.first = read(tokens);
  } else {
    const int64_t middle = choose_middle({tokens, passage.sentences}, random);
    Extent first = Extent::between(tokens.first, middle);
    Extent second = Extent::between(middle, tokens.end());
    text.sentence_label = random.up_to(1);
    if (text.sentence_label == 1 && settings_->noise.sentence_task == SentenceTask::kNext) {
      second = from_other_document(passage.sentences.first, second.count, random);
    } else if (text.sentence_label == 1) {
      std::swap(first, second);
    }
    text.first = read(first);
    text.second = read(second);
  }
  file_->check_unchanged();
  append_noisy(text, *settings_, random, sample_number, batch);
}

int64_t Passages::start_of(int64_t sentence) const { return file_->tokens_of({sentence, 0}).first; }

int64_t Passages::target_length(int64_t start, int64_t max_length) const {
  const RandomBits bits = random_bits(lengths_, 0, start);
  const bool is_short = unit_interval(bits.words[0]) < settings_->noise.short_probability;
  return is_short && max_length > 2 ? 2 + bits.words[1] % (max_length - 1) : max_length;
}

/// Strips the special tokens that the tokenizer or --append-eod added, since a sample adds its own.
std::vector<int64_t> Passages::read(Extent tokens) const {
  std::vector<int64_t> ids = file_->ids_of(tokens, settings_->vocabulary_size);
  const TokenRoles& roles = settings_->roles;
  const auto is_special = [&](int64_t id) {
    return id == roles.cls || id == roles.sep || id == roles.bos || id == roles.eos;
  };
  if (!std::ranges::all_of(ids, is_special)) std::erase_if(ids, is_special);
  return ids;
}

/// The start of a sentence inside the passage, or else that of a word, or else any token.
int64_t Passages::choose_middle(const Passage& passage, NumpyRandom& random) const {
  const auto& [tokens, sentences] = passage;
  std::vector<int64_t> starts;
  for (int64_t sentence = sentences.first; sentence < sentences.end(); ++sentence) {
    const int64_t start = start_of(sentence);
    if (start > tokens.first && start < tokens.end()) starts.push_back(start);
  }
  if (starts.empty()) {
    const std::vector<int64_t> ids = file_->ids_of(tokens, settings_->vocabulary_size);
    for (int64_t i = 1; i < std::ssize(ids); ++i) {
      if (!continues_word(settings_->roles, ids[i])) starts.push_back(tokens.first + i);
    }
  }
  if (starts.empty()) return tokens.first + 1 + random.up_to(tokens.count - 2);
  return starts[random.up_to(std::ssize(starts) - 1)];
}

/// Up to `length` tokens from the start of a random sentence, outside the document of `sentence`.
Extent Passages::from_other_document(int64_t sentence, int64_t length, NumpyRandom& random) const {
  const auto document_of = [&](int64_t one) {
    return file_->sequences_of(file_->documents_of({one, 1}).first);
  };
  const Extent own = document_of(sentence);
  for (;;) {
    int64_t other = sequences_.first + random.up_to(sequences_.count - own.count - 1);
    if (other >= own.first) other += own.count;
    const Extent rest = file_->tokens_of(Extent::between(other, document_of(other).end()));
    if (rest.count > 0) return {rest.first, std::min(rest.count, length)};
  }
}

}  // namespace megalith
