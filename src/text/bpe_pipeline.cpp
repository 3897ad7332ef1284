#include "text/bpe_pipeline.h"

#include <fmt/core.h>

#include "text/utf8.h"

namespace megalith {
namespace {

class PipelineEncoder : public TextEncoder {
 public:
  explicit PipelineEncoder(const BpePipeline& pipeline)
      : pipeline_(pipeline), words_(pipeline.model) {}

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
    if (step == pipeline_.steps.size()) return words_.append_ids(word, ids);
    if (const auto* spaces = std::get_if<SpaceStep>(&pipeline_.steps[step])) {
      return run_steps(step + 1, respace(*spaces, word, is_first), is_first, ids);
    }
    const auto& split = std::get<SplitStep>(pipeline_.steps[step]);
    for (size_t from = 0; from < word.size();) {
      const auto [begin, end] = matcher_.find(split.pattern, word, from);
      if (begin > from && !split.drops_gaps) {
        run_steps(step + 1, word.substr(from, begin - from), is_first && from == 0, ids);
      }
      run_steps(step + 1, word.substr(begin, end - begin), is_first && begin == 0, ids);
      from = end;
    }
  }

  static std::string respace(const SpaceStep& step, std::string_view word, bool is_first) {
    std::string result = replace_all(word, " ", step.space);
    const bool wants_prefix = step.prefix == SpaceStep::Prefix::kEveryWord ||
                              (step.prefix == SpaceStep::Prefix::kFirstWord && is_first);
    if (wants_prefix && !result.starts_with(step.space)) result.insert(0, step.space);
    return result;
  }

  const BpePipeline& pipeline_;
  WordEncoder words_;
  Matcher matcher_;
};

std::string normalized(const Normalizer& normalizer, std::string_view text) {
  using enum Normalizer::Kind;
  if (normalizer.kind == kReplace)
    return replace_all(text, normalizer.replaced, normalizer.content);
  if (normalizer.kind == kPrepend)
    return text.empty() ? "" : normalizer.content + std::string(text);
  return compose(text, normalizer.kind == kNfkc);
}

bool has_space_after_text(std::string_view token) {
  while (token.starts_with(kMetaspace)) token.remove_prefix(kMetaspace.size());
  return token.find(kMetaspace) != std::string_view::npos;
}

}  // namespace

std::string BpePipeline::normalize(std::string_view text) const {
  std::string result(text);
  for (const Normalizer& normalizer : normalizers) result = normalized(normalizer, result);
  return result;
}

void BpePipeline::split_at_spaces_if_exact() {
  if (model.byte_level || model.ignore_merges || !model.tokens.find(kMetaspace)) return;
  // A character that is dropped would bring the spaces around it together.
  if (!model.unknown && !model.byte_fallback) return;
  for (int64_t id = 0; id < model.tokens.size(); ++id) {
    if (has_space_after_text(model.tokens.token(id))) return;
  }
  steps.emplace_back(SplitStep{Pattern(fmt::format("{0}++[^{0}]*+", kMetaspace))});
}

std::unique_ptr<TextEncoder> BpePipeline::make_encoder() const {
  return std::make_unique<PipelineEncoder>(*this);
}

}  // namespace megalith
