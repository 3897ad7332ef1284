#include "text/text_pipeline.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/limits.h"
#include "text/utf8.h"
#include "text/word_cache.h"

namespace megalith {
namespace {

template <class Encoder>
class PipelineEncoder : public TextEncoder {
 public:
  PipelineEncoder(const TextPipeline& pipeline, Encoder words)
      : pipeline_(pipeline), words_(std::move(words)) {}

  void append_ids(std::string_view text, std::vector<int32_t>& ids) override {
    pipeline_.raw_tokens.split(text, ids, [&](std::string_view stretch) {
      const bool is_first = stretch.data() == text.data();
      if (pipeline_.normalizers.empty()) return append_normalized(stretch, is_first, ids);
      append_normalized(pipeline_.normalize(stretch), is_first, ids);
    });
  }

 private:
  void append_normalized(std::string_view text, bool is_first, std::vector<int32_t>& ids) {
    pipeline_.normalized_tokens.split(text, ids, [&](std::string_view stretch) {
      run_steps(0, stretch, is_first && stretch.data() == text.data(), ids);
    });
  }

  /// Takes a word through the steps from `step` on. `is_first` says that it opens the whole text.
  void run_steps(size_t step, std::string_view word, bool is_first, std::vector<int32_t>& ids) {
    if (word.empty()) return;
    if (step == pipeline_.steps.size()) {
      return cache_.append_ids(word, ids, [&] { words_.append_ids(word, ids); });
    }
    if (const auto* spaces = std::get_if<SpaceStep>(&pipeline_.steps[step])) {
      return run_steps(step + 1, respace(*spaces, word, is_first), is_first, ids);
    }
    split(step, word, is_first, ids);
  }

  void split(size_t step, std::string_view word, bool is_first, std::vector<int32_t>& ids) {
    using enum SplitStep::Words;
    const auto& [pattern, words] = std::get<SplitStep>(pipeline_.steps[step]);
    const auto pass_on = [&](size_t begin, size_t end) {
      if (end > begin)
        run_steps(step + 1, word.substr(begin, end - begin), is_first && begin == 0, ids);
    };
    for (size_t from = 0; from < word.size();) {
      const Matcher::Match match = matcher_.find(pattern, word, from);
      if (words == kBoth || words == kGaps) pass_on(from, match.begin);
      if (words != kGaps) pass_on(words == kGapWithMatch ? from : match.begin, match.end);
      from = match.end;
    }
  }

  static std::string respace(const SpaceStep& step, std::string_view word, bool is_first) {
    std::string result = replace_all(word, " ", step.space);
    const bool wants_prefix = step.prefix == SpaceStep::Prefix::kEveryWord ||
                              (step.prefix == SpaceStep::Prefix::kFirstWord && is_first);
    if (wants_prefix && !result.starts_with(step.space)) result.insert(0, step.space);
    return result;
  }

  const TextPipeline& pipeline_;
  Encoder words_;
  WordCache cache_;
  Matcher matcher_;
};

template <class Encoder, class Model>
std::unique_ptr<TextEncoder> encoder_for(const TextPipeline& pipeline, const Model& model) {
  return std::make_unique<PipelineEncoder<Encoder>>(pipeline, Encoder(model, pipeline.tokens));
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

std::string TextPipeline::normalize(std::string_view text) const {
  std::string result(text);
  for (const Normalizer& normalizer : normalizers) {
    result = normalizer(result);
    if (std::ssize(result) > kMostTextGrowth * std::ssize(text) + kMostReplacementBytes) {
      refuse("the tokenizer's normalizers make this text more than {} times as long",
             kMostTextGrowth);
    }
  }
  return result;
}

void TextPipeline::split_at_spaces_if_exact() {
  const auto* bpe = std::get_if<BpeModel>(&model);
  if (bpe == nullptr || bpe->byte_level || bpe->ignore_merges || !tokens.find(kMetaspace)) return;
  // A character that is dropped would bring the spaces around it together.
  if (!bpe->unknown && !bpe->byte_fallback) return;
  for (int64_t id = 0; id < tokens.size(); ++id) {
    if (has_space_after_text(tokens.token(id))) return;
  }
  steps.emplace_back(SplitStep{Pattern(fmt::format("{0}++[^{0}]*+", kMetaspace))});
}

std::unique_ptr<TextEncoder> TextPipeline::make_encoder() const {
  if (const auto* bpe = std::get_if<BpeModel>(&model)) return encoder_for<BpeEncoder>(*this, *bpe);
  if (const auto* unigram = std::get_if<UnigramModel>(&model)) {
    return encoder_for<UnigramEncoder>(*this, *unigram);
  }
  return encoder_for<WordPieceEncoder>(*this, std::get<WordPieceModel>(model));
}

}  // namespace megalith
