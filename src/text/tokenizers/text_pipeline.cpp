#include "text/tokenizers/text_pipeline.h"

#include <algorithm>
#include <type_traits>

#include "base/error.h"
#include "base/limits.h"
#include "text/tokenizers/split_patterns.h"
#include "text/tokenizers/word_cache.h"
#include "text/utf8.h"

namespace megalith {
namespace {

/// Whether a piece of a split word stays with the piece before it.
bool joins_previous(SplitStep::Behavior behavior, bool follows_match, bool is_match) {
  using enum SplitStep::Behavior;
  if (behavior == kIsolated || behavior == kRemoved) return false;
  if (behavior == kContiguous) return is_match == follows_match;
  return is_match != follows_match && is_match == (behavior == kMergedWithPrevious);
}

bool prefixes_only_first_word(const std::variant<SplitStep, SpaceStep>& step) {
  const auto* spaces = std::get_if<SpaceStep>(&step);
  return spaces != nullptr && spaces->prefix == SpaceStep::Prefix::kFirstWord;
}

/// Some tokenizers prefix a space to the first word only. As in `tokenizers`, that is the word that
/// comes from the text's first character, so there is none if a normalizer removes that character.
/// `lead` counts the bytes at the start of a word that come from it.
class PipelineEncoder : public TextEncoder {
 public:
  PipelineEncoder(const TextPipeline& pipeline, SpecialNames names, WordCache::Encode encode_word)
      : pipeline_(pipeline),
        names_(names),
        needs_lead_(std::ranges::any_of(pipeline.steps, prefixes_only_first_word)),
        cache_(std::move(encode_word)) {}

  void append_ids(std::string_view text, std::vector<int32_t>& ids) override {
    count_specials(pipeline_.raw_tokens.split(text, names_, ids, [&](std::string_view stretch) {
      const bool is_first = needs_lead_ && stretch.data() == text.data();
      size_t lead = is_first ? first_character(stretch).size() : 0;
      if (pipeline_.normalizers.empty()) return append_normalized(stretch, lead, ids);
      const std::string normalized = pipeline_.normalize(stretch, is_first ? &lead : nullptr);
      append_normalized(normalized, lead, ids);
    }));
  }

  void append_later_ids(std::string_view text, std::vector<int32_t>& ids) override {
    const auto encode_stretch = [&](std::string_view stretch) {
      append_normalized(pipeline_.normalize(stretch), 0, ids);
    };
    count_specials(pipeline_.raw_tokens.split(text, names_, ids, encode_stretch));
  }

 private:
  void append_normalized(std::string_view text, size_t lead, std::vector<int32_t>& ids) {
    const AddedTokens& added = pipeline_.normalized_tokens;
    count_specials(added.split(text, names_, ids, [&](std::string_view stretch) {
      run_steps(0, stretch, lead - std::min<size_t>(lead, stretch.data() - text.data()), ids);
    }));
  }

  /// Takes a word through the steps from `step` on.
  void run_steps(size_t step, std::string_view word, size_t lead, std::vector<int32_t>& ids) {
    if (word.empty()) return;
    if (step == pipeline_.steps.size()) return cache_.append_ids(word, ids);
    if (const auto* spaces = std::get_if<SpaceStep>(&pipeline_.steps[step])) {
      if (lead > 0) lead = respace(*spaces, word.substr(0, lead), true).size();
      return run_steps(step + 1, respace(*spaces, word, lead > 0), lead, ids);
    }
    split(step, word, lead, ids);
  }

  void split(size_t step, std::string_view word, size_t lead, std::vector<int32_t>& ids) {
    const auto& rule = std::get<SplitStep>(pipeline_.steps[step]);
    // Nearly every word of a corpus comes this way, so it skips the general steps.
    if (rule.behavior == SplitStep::Behavior::kIsolated && step + 1 == pipeline_.steps.size()) {
      if (rule.pattern.finds_words()) {
        return rule.pattern.for_word_batches(
            word, [&](std::string_view rest, auto ends) { cache_.append_ids(rest, ends, ids); });
      }
      return matcher_.split(rule.pattern, word, [&](size_t begin, size_t end, bool /*is_match*/) {
        if (end > begin) cache_.append_ids({word.data() + begin, end - begin}, ids);
      });
    }
    size_t start = 0;
    bool follows_match = false;
    const auto pass_on = [&](size_t end) {
      if (end == start) return;
      run_steps(step + 1, word.substr(start, end - start), lead - std::min(lead, start), ids);
      start = end;
    };
    matcher_.split(rule.pattern, word, [&](size_t begin, size_t end, bool is_match) {
      is_match ^= rule.is_inverted;
      if (!joins_previous(rule.behavior, follows_match, is_match)) pass_on(begin);
      if (is_match && rule.behavior == SplitStep::Behavior::kRemoved) start = end;
      follows_match = is_match;
    });
    pass_on(word.size());
  }

  static std::string respace(const SpaceStep& step, std::string_view word, bool is_first) {
    std::string result = replace_all(word, " ", step.space);
    const bool wants_prefix = step.prefix == SpaceStep::Prefix::kEveryWord ||
                              (step.prefix == SpaceStep::Prefix::kFirstWord && is_first);
    if (wants_prefix && !result.starts_with(step.space)) result.insert(0, step.space);
    return result;
  }

  const TextPipeline& pipeline_;
  SpecialNames names_;
  bool needs_lead_;
  WordCache cache_;
  Matcher matcher_;
};

template <class Encoder, class Model>
std::unique_ptr<TextEncoder> encoder_for(const TextPipeline& pipeline, SpecialNames names,
                                         const Model& model) {
  auto encode = [encoder = Encoder(model, pipeline.tokens)](auto words, WordIds& result) mutable {
    if constexpr (std::is_same_v<Encoder, BpeEncoder>) {
      encoder.append_ids(words, result);
    } else {
      for (const std::string_view word : words) {
        encoder.append_ids(word, result.ids);
        result.end_word();
      }
    }
  };
  return std::make_unique<PipelineEncoder>(pipeline, names, std::move(encode));
}

bool has_every_byte(const TokenTable& tokens) {
  for (int byte = 0; byte < 256; ++byte) {
    if (!tokens.find(fallback_token(byte))) return false;
  }
  return true;
}

bool has_space_after_text(std::string_view token) {
  while (token.starts_with(kMetaspace)) token.remove_prefix(kMetaspace.size());
  return token.find(kMetaspace) != std::string_view::npos;
}

}  // namespace

bool TextPipeline::is_byte_level() const {
  const auto* bpe = std::get_if<BpeModel>(&model);
  return bpe != nullptr && bpe->byte_level;
}

std::string TextPipeline::normalize(std::string_view text, size_t* lead) const {
  if (normalizers.empty()) return std::string(text);
  std::string result;
  std::string_view input = text;
  for (const Normalizer& normalizer : normalizers) {
    if (lead != nullptr) *lead = normalizer.mapped_start(input, *lead);
    input = result = normalizer.rewrite(input);
    if (std::ssize(result) > kMaxTextGrowth * std::ssize(text) + kMaxReplacementBytes) {
      refuse("the tokenizer's normalizers make this text more than {} times as long",
             kMaxTextGrowth);
    }
  }
  return result;
}

void TextPipeline::split_at_spaces_if_exact() {
  const auto* bpe = std::get_if<BpeModel>(&model);
  if (bpe == nullptr || bpe->byte_level || bpe->ignore_merges || !tokens.find(kMetaspace)) return;
  // A character that is dropped would bring the spaces around it together.
  if (!bpe->unknown && !(bpe->byte_fallback && has_every_byte(tokens))) return;
  for (int64_t id = 0; id < tokens.size(); ++id) {
    if (has_space_after_text(tokens.token(id))) return;
  }
  steps.emplace_back(SplitStep{metaspace_run_word()});
}

std::unique_ptr<TextEncoder> TextPipeline::make_encoder(SpecialNames names) const {
  if (const auto* bpe = std::get_if<BpeModel>(&model)) {
    return encoder_for<BpeEncoder>(*this, names, *bpe);
  }
  if (const auto* unigram = std::get_if<UnigramModel>(&model)) {
    return encoder_for<UnigramEncoder>(*this, names, *unigram);
  }
  return encoder_for<WordPieceEncoder>(*this, names, std::get<WordPieceModel>(model));
}

}  // namespace megalith
