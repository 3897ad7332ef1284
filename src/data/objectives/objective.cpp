#include "data/objectives/objective.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "base/error.h"
#include "data/objectives/conversations.h"

namespace megalith {
namespace {

constexpr int64_t kMegatronMaxSentenceLength = 512;

/// A low estimate of the length of T5's masked spans, in tokens.
constexpr int64_t kTypicalSpanLength = 4;

bool has_pairs(const DataSettings& settings) {
  return settings.objective == Objective::kMaskedTokens &&
         settings.noise.sentence_task != SentenceTask::kNone;
}

/// The maximum number of masked tokens in a sample of `length`.
int64_t max_masked_tokens(const NoiseSettings& noise, int64_t length) {
  const int64_t share = std::max<int64_t>(std::llrint(noise.mask_probability * length), 1);
  return std::min(share, noise.max_masked.value_or(length));
}

void check_roles(const DataSettings& settings) {
  const TokenRoles& roles = settings.roles;
  const auto require = [&](std::string_view model, std::string_view role,
                           std::optional<int32_t> id) {
    if (!id) {
      refuse(
          "--model {} needs a tokenizer with {}; give one with --tokenizer-type, such as "
          "BertWordPieceLowerCase",
          model, role);
    }
    if (*id < settings.vocabulary_size) return;
    refuse("--model {} needs {}, and the tokenizer's has the id {}, outside the model's {} ids",
           model, role, *id, settings.vocabulary_size);
  };
  if (settings.objective == Objective::kMaskedTokens) {
    require("bert", "a [CLS] token", roles.cls);
    require("bert", "a [SEP] token", roles.sep);
    return require("bert", "a [MASK] token", roles.mask);
  }
  const char* model = settings.objective == Objective::kSpans ? "t5" : "bart";
  require(model, "a BOS or padding token", roles.decoder_start());
  require(model, "an EOS token", roles.eos);
  if (settings.objective == Objective::kInfilling)
    return require(model, "a mask token", roles.mask);
  if (roles.sentinels.empty()) {
    refuse("--model t5 needs the sentinels <extra_id_0> and so on; give --vocab-extra-ids 100");
  }
  require(model, "a sentinel", std::ranges::max(roles.sentinels));
}

void add_blank_sample(const DataSettings& settings, int64_t source_length, int64_t length,
                      int64_t targets, HostBatch& batch) {
  const int64_t number = batch.samples++;
  batch.add_segment(std::vector<int64_t>(length), number);
  batch.labels.resize(batch.labels.size() + targets, 0);
  batch.labels.resize(batch.tokens.size(), kNoLabel);
  batch.targets += targets;
  if (has_source(settings.objective))
    batch.source.add_segment(std::vector<int64_t>(source_length), number);
  if (settings.objective == Objective::kMaskedTokens) batch.token_types.resize(batch.tokens.size());
  if (has_pairs(settings)) batch.sentence_labels.push_back(targets > 0 ? 0 : kNoLabel);
}

}  // namespace

int64_t max_text_length(const DataSettings& settings) {
  const int64_t length = settings.seq_length;
  const bool is_megatron = settings.order == DataOrder::kMegatron;
  switch (settings.objective) {
    case Objective::kNextToken:
      break;
    case Objective::kMaskedTokens:
      return length - (is_megatron || has_pairs(settings) ? 3 : 2);
    case Objective::kSpans:
      if (is_megatron) return length - 2;
      return settings.roles.bos ? length : length - 1;
    case Objective::kInfilling:
      return std::min(length, settings.decoder_length - 1);
  }
  return length;
}

void check_objective(const DataSettings& settings) {
  if (settings.objective == Objective::kNextToken) return;
  check_roles(settings);
  if (has_source(settings.objective) && settings.decoder_length < 3) {
    refuse("--decoder-seq-length {} must be at least 3", settings.decoder_length);
  }
  if (const int64_t max_length = max_text_length(settings); max_length < 2) {
    refuse("--seq-length {} is too short for two tokens of text; it must be at least {}",
           settings.seq_length, settings.seq_length + 2 - max_length);
  }
}

std::vector<std::string> objective_warnings(const DataSettings& settings) {
  std::vector<std::string> warnings;
  if (settings.objective != Objective::kSpans) return warnings;
  const int64_t masked = max_masked_tokens(settings.noise, max_text_length(settings));
  const int64_t spans = settings.noise.masking == Masking::kSpan
                            ? std::max<int64_t>(masked / kTypicalSpanLength, 1)
                            : masked;
  if (masked + spans + 1 > settings.decoder_length) {
    warnings.push_back(
        fmt::format("--decoder-seq-length {} is too short for --mask-prob, so long samples mask "
                    "fewer tokens; try {}",
                    settings.decoder_length, masked + 2 * spans + 1));
  }
  if (spans > std::ssize(settings.roles.sentinels)) {
    warnings.push_back(fmt::format(
        "{} sentinels are too few for --mask-prob, so long samples mask fewer tokens; try "
        "--vocab-extra-ids {}",
        settings.roles.sentinels.size(), 2 * spans));
  }
  return warnings;
}

int64_t min_sentences(const DataSettings& settings) { return has_pairs(settings) ? 2 : 1; }

bool truncates_at_end(const DataSettings& settings) {
  return settings.objective == Objective::kSpans;
}

bool megatron_uses(const TokenFile& file, Extent document, const DataSettings& settings) {
  if (document.count < min_sentences(settings)) return false;
  for (int64_t sentence = document.first; sentence < document.end(); ++sentence) {
    const int64_t length = file.length_of(sentence);
    if (length == 0 || (document.count > 1 && length > kMegatronMaxSentenceLength)) return false;
  }
  return true;
}

std::optional<std::string> why_unusable(const TokenFile& file, Extent sequences,
                                        const DataSettings& settings) {
  if (file.loss_mask() != nullptr) return why_none_fits(file, sequences, settings);
  if (settings.objective == Objective::kNextToken) return std::nullopt;
  const bool is_megatron = settings.order == DataOrder::kMegatron;
  const int64_t min_count = min_sentences(settings);
  const Extent documents = file.documents_of(sequences);
  bool has_enough_sentences = false;
  for (int64_t number = documents.first; number < documents.end(); ++number) {
    const Extent document = file.sequences_of(number);
    if (document.count < min_count || file.tokens_of(document).count < min_count) continue;
    has_enough_sentences = true;
    if (is_megatron && !megatron_uses(file, document, settings)) continue;
    const bool is_alone = file.tokens_of(document).count == file.tokens_of(sequences).count;
    if (!is_alone || settings.noise.sentence_task != SentenceTask::kNext) return std::nullopt;
    return "one document, and --bert-sentence-task next needs a second; give more, or use order";
  }
  if (has_enough_sentences) {
    return fmt::format(
        "a sentence of over {} tokens in every document, and Megatron skips those documents; use "
        "--data-order stream",
        kMegatronMaxSentenceLength);
  }
  return "no document of two sentences, which BERT's sentence head needs; preprocess the text with "
         "--split-sentences, or give --bert-no-binary-head";
}

HostBatch largest_micro_batch(const DataSettings& settings, int64_t samples) {
  int64_t length = settings.seq_length;
  const int64_t masked = max_masked_tokens(settings.noise, length);
  if (settings.objective == Objective::kSpans) {
    length = std::min(settings.decoder_length, 2 * masked + 1);
  }
  if (settings.objective == Objective::kInfilling) length = max_text_length(settings) + 1;
  const int64_t targets = settings.objective == Objective::kMaskedTokens ? masked : length;
  HostBatch batch;
  while (batch.samples < samples) {
    add_blank_sample(settings, settings.seq_length, length, targets, batch);
  }
  return batch;
}

HostBatch idle_micro_batch(const DataSettings& settings) {
  HostBatch batch;
  add_blank_sample(settings, 1, 1, 0, batch);
  batch.samples = 0;
  return batch;
}

}  // namespace megalith
