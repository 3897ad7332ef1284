#include "infer/generate.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/integers.h"
#include "infer/text_stream.h"
#include "text/utf8.h"

namespace megalith {
namespace {

using Ids = std::vector<int32_t>;
using Printer = std::function<void(std::string_view)>;

/// Published models often have more ids than their tokenizers.
std::vector<int32_t> ids_with_tokens(const Tokenizer& tokenizer, int64_t vocabulary) {
  std::vector<int32_t> ids;
  for (int32_t id = 0; id < std::min(vocabulary, tokenizer.size()); ++id) {
    if (tokenizer.has_token(id)) ids.push_back(id);
  }
  if (ids.empty()) refuse("the tokenizer has none of the model's {} ids", vocabulary);
  return ids;
}

void check_cache_fits(const Device& device, const ModelConfig& model, DType type, int64_t length,
                      std::string_view request) {
  const nn::DeltaNetSettings& delta_net = model.delta_net;
  const int64_t layers =
      delta_net.is_enabled ? std::ssize(delta_net.attention_layers) : model.depths().back();
  const int64_t token_bytes = layers * 2 * model.attention.heads.key_width() * size_of(type);
  if (layers > 0 && length > device.capacity_bytes() / token_bytes) {
    refuse("{} needs more memory for the KV cache than the {} MiB of {}; ask for fewer", request,
           device.capacity_bytes() / kMiB, device.description());
  }
}

class Generator {
 public:
  Generator(Device& device, const SavedModel& saved, const Tokenizer& tokenizer,
            const GenerationSettings& settings)
      : device_(device),
        saved_(saved),
        tokenizer_(tokenizer),
        settings_(settings),
        marks_(special_token_ids(saved, &tokenizer)),
        around_(input_template(saved, tokenizer)),
        choices_(ids_with_tokens(tokenizer, saved.config->vocabulary.size)),
        mesh_(alone_, device, {}) {}

  void continue_prompt(const Printer& write) {
    Ids prompt = encode({});  // The text is to go on.
    // Where no begin mark was put before documents, each one followed the end of another.
    if (prompt.empty() && !marks_.eods.empty()) prompt = {marks_.eods.front()};
    if (prompt.empty() && marks_.bos) prompt = {*marks_.bos};
    if (prompt.empty()) refuse("--prompt needs some text: the model has no begin or end token");
    const int64_t length =
        length_after(prompt, fmt::format("a --prompt of {} tokens", prompt.size()));
    Sequence sequence(device_, load(length), length);
    TextStream text(tokenizer_, prompt);
    write(repair_utf8(settings_.prompt));
    extend(sequence, prompt, [&](int32_t id) { write(text.add(id)); });
    write(text.finish());
  }

  /// It is decoded whole, because T5's tokenizer tidies spaces that it has already given.
  void answer_prompt(const Printer& write) {
    const Ids source = encode_whole();
    if (marks_.decoder_start.empty())
      refuse("the model names no token with which its decoder starts");
    const int64_t length = length_after(marks_.decoder_start, "the decoder's start");
    Sequence sequence(device_, load(std::max(length, std::ssize(source))), length, source);
    write(repair_utf8(settings_.prompt) + "\n");
    Ids answer;
    extend(sequence, marks_.decoder_start, [&](int32_t id) { answer.push_back(id); });
    write(tokenizer_.decode(answer));
  }

  /// All masks at once, each without knowing what the others become.
  void fill_masks(const Printer& write) {
    Ids ids = encode_whole();
    const std::optional<int32_t> mask = tokenizer_.roles().mask;
    if (!mask) refuse("BERT fills masks, and the model's tokenizer has no mask token");
    if (std::ranges::count(ids, *mask) == 0)
      refuse("BERT fills masks, so --prompt needs a {}", tokenizer_.decode(Ids{*mask}));
    HostBatch batch{pack(ids)};
    for (const int32_t id : ids) batch.labels.push_back(id == mask ? id : kNoLabel);
    batch.token_types.resize(ids.size());
    batch.samples = 1;
    const Tensor logits = load(std::ssize(ids)).logits(batch, nullptr);
    std::vector<float> row(logits.columns());
    for (int64_t draw = 0; int32_t& id : ids) {
      if (id != mask) continue;
      device_.download(logits.row_range(draw, 1), row.data());
      id = choose(row, draw++);
    }
    write(tokenizer_.decode(
        std::span(ids).first(ids.size() - around_.end.size()).subspan(around_.begin.size())));
  }

 private:
  Ids encode(const Ids& suffix_ids) const {
    Ids ids = around_.begin;
    tokenizer_.make_encoder()->append_ids(repair_utf8(settings_.prompt), ids);
    ids.insert(ids.end(), suffix_ids.begin(), suffix_ids.end());
    for (const int32_t id : ids) {
      if (id >= saved_.config->vocabulary.size)
        refuse("--prompt holds the token {}, but the model has only {} ids", id,
               saved_.config->vocabulary.size);
    }
    return ids;
  }

  /// For an encoder.
  Ids encode_whole() const {
    Ids ids = encode(around_.end);
    if (ids.empty()) refuse("--prompt needs some text for the encoder");
    check_positions(*saved_.config, std::ssize(ids), "--prompt");
    return ids;
  }

  /// The positions that a decoder needs. Its last new token is never fed back.
  int64_t length_after(const Ids& start, std::string_view name) const {
    const int64_t length = std::ssize(start) + std::max<int64_t>(settings_.max_new_tokens - 1, 0);
    const std::string request =
        fmt::format("--max-new-tokens {} after {}", settings_.max_new_tokens, name);
    check_cache_fits(device_, *saved_.config, settings_.type, length, request);
    check_positions(*saved_.config, length, request);
    return length;
  }

  Engine& load(int64_t longest) {
    model_ = load_model(device_, mesh_, saved_, settings_.type, longest);
    return *model_;
  }

  int32_t choose(const std::vector<float>& logits, int64_t draw) const {
    std::vector<float> scores(choices_.size());
    std::ranges::transform(choices_, scores.begin(), [&](int32_t id) { return logits[id]; });
    return choices_[sample(scores, settings_.sampling, draw)];
  }

  void extend(Sequence& sequence, Ids fresh, const std::function<void(int32_t)>& take) const {
    for (int64_t draw = 0; draw < settings_.max_new_tokens; ++draw) {
      const int32_t id = choose(sequence.extend(fresh), draw);
      if (std::ranges::count(marks_.eods, id) > 0) return;
      take(id);
      fresh = {id};
    }
  }

  Device& device_;
  const SavedModel& saved_;
  const Tokenizer& tokenizer_;
  const GenerationSettings& settings_;
  SpecialTokenIds marks_;
  TemplateTokens around_;
  Ids choices_;
  World alone_;
  Mesh mesh_;
  std::unique_ptr<Engine> model_;
};

}  // namespace

PackedTokens pack(std::span<const int32_t> ids) {
  PackedTokens packed;
  if (!ids.empty()) packed.add_segment(std::vector<int64_t>(ids.begin(), ids.end()), 0);
  return packed;
}

Sequence::Sequence(Device& device, Engine& model, int64_t capacity, std::span<const int32_t> source)
    : device_(device),
      model_(model),
      cache_(std::make_shared<KvCache>(capacity)),
      source_(pack(source)) {}

std::vector<float> Sequence::extend(std::span<const int32_t> tokens) {
  expect(!tokens.empty(), "a sequence grows");
  HostBatch host{pack(tokens)};
  host.source = std::exchange(source_, {});
  host.samples = 1;
  std::iota(host.positions.begin(), host.positions.end(), cache_->length());
  const Tensor on_device = model_.logits(host, cache_);
  cache_->advance(std::ssize(tokens));
  std::vector<float> logits(on_device.size());
  device_.download(on_device, logits.data());
  return logits;
}

void generate(Device& device, const SavedModel& saved, const Tokenizer& tokenizer,
              const GenerationSettings& settings,
              const std::function<void(std::string_view)>& write) {
  Generator generator(device, saved, tokenizer, settings);
  if (predicts_in_place(saved.objective())) return generator.fill_masks(write);
  if (has_source(saved.objective())) return generator.answer_prompt(write);
  generator.continue_prompt(write);
}

}  // namespace megalith
