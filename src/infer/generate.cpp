#include "infer/generate.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "infer/sequence.h"
#include "infer/text_stream.h"
#include "text/utf8.h"

namespace megalith {
namespace {

std::vector<int32_t> encode_prompt(const Tokenizer& tokenizer, const std::string& prompt,
                                   const DocumentMarks& marks, int64_t vocabulary) {
  std::vector<int32_t> ids = tokenizer.encode(prompt);
  ids.resize(ids.size() - tokenizer.end_marks().size());  // The text is to go on.
  // Where no begin mark was put before documents, each one followed the end of another.
  if (ids.empty() && !marks.eods.empty()) ids = {marks.eods.front()};
  if (ids.empty() && marks.bos) ids = {*marks.bos};
  if (ids.empty()) refuse("--prompt needs some text: the model has no begin or end token");
  if (const int32_t largest = std::ranges::max(ids); largest >= vocabulary) {
    refuse("--prompt holds the token {}, but the model has only {} ids", largest, vocabulary);
  }
  return ids;
}

/// Published models often have more ids than their tokenizers.
std::vector<int32_t> ids_with_tokens(const Tokenizer& tokenizer, int64_t vocabulary) {
  std::vector<int32_t> ids;
  for (int32_t id = 0; id < std::min(vocabulary, tokenizer.size()); ++id) {
    if (tokenizer.has_token(id)) ids.push_back(id);
  }
  if (ids.empty()) refuse("the tokenizer has none of the model's {} ids", vocabulary);
  return ids;
}

void check_cache_fits(const Device& device, const ModelSettings& model, DType type, int64_t length,
                      std::string_view request) {
  const int64_t token_bytes = model.layers * 2 * model.heads.key_width() * size_of(type);
  if (length > device.capacity_bytes() / token_bytes) {
    refuse("{} needs more memory for keys and values than the {} MiB of {}; ask for fewer", request,
           device.capacity_bytes() / kMiB, device.description());
  }
}

}  // namespace

void generate(Device& device, const SavedModel& saved, const Tokenizer& tokenizer,
              const GenerationSettings& settings,
              const std::function<void(std::string_view)>& write) {
  const DocumentMarks marks = document_marks(saved, &tokenizer);
  const int64_t vocabulary = saved.settings.vocabulary;
  std::vector<int32_t> fresh = encode_prompt(tokenizer, settings.prompt, marks, vocabulary);
  // The last new token is never fed back, so it needs no position.
  const int64_t length = std::ssize(fresh) + std::max<int64_t>(settings.max_new_tokens - 1, 0);
  const std::string request = fmt::format("--max-new-tokens {} after a --prompt of {} tokens",
                                          settings.max_new_tokens, fresh.size());
  check_cache_fits(device, saved.settings, settings.type, length, request);
  check_positions(saved.settings, length, request);
  World alone;
  Mesh mesh(alone, device, {});
  const auto model = load_model(device, mesh, saved, settings.type, length);

  const std::vector<int32_t> choices = ids_with_tokens(tokenizer, vocabulary);
  std::vector<float> scores(choices.size());
  Sequence sequence(device, *model, length);
  TextStream text(tokenizer, fresh);
  write(repair_utf8(settings.prompt));
  for (int64_t draw = 0; draw < settings.max_new_tokens; ++draw) {
    const std::vector<float> logits = sequence.extend(fresh);
    std::ranges::transform(choices, scores.begin(), [&](int32_t id) { return logits[id]; });
    const int32_t id = choices[sample(scores, settings.sampling, draw)];
    if (std::ranges::count(marks.eods, id) > 0) break;
    write(text.add(id));
    fresh = {id};
  }
  write(text.finish());
}

}  // namespace megalith
