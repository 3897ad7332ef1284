#include "infer/decoder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/integers.h"
#include "comm/failure.h"
#include "device/cpu/cpu_device.h"
#include "infer/batch_limits.h"

namespace megalith {
namespace {

/// Published models often have more ids than their tokenizers.
std::vector<int32_t> ids_with_tokens(const Tokenizer& tokenizer, int64_t vocabulary) {
  std::vector<int32_t> ids;
  for (int32_t id = 0; id < std::min(vocabulary, tokenizer.size()); ++id) {
    if (tokenizer.has_token(id)) ids.push_back(id);
  }
  if (ids.empty()) refuse("the tokenizer has none of the model's {} ids", vocabulary);
  return ids;
}

int64_t cache_bytes_per_token(const ModelConfig& model, DType type, int64_t ranks) {
  const nn::DeltaNetSettings& delta_net = model.delta_net;
  const int64_t layers =
      delta_net.is_enabled ? std::ssize(delta_net.attention_layers) : model.depths().back();
  const Heads& heads = model.attention.heads;
  return layers * 2 * divide_up(heads.key_values, ranks) * heads.size * size_of(type);
}

int64_t positions_of(const Prompt& prompt) {
  return std::max(prompt.length(), std::ssize(prompt.source));
}

void add_ids(PackedTokens& packed, std::span<const int32_t> ids, int64_t sample) {
  packed.add_segment(std::vector<int64_t>(ids.begin(), ids.end()), sample);
}

}  // namespace

Tensor next_logits(Device& device, Engine& model, std::span<const Sequence* const> sequences) {
  HostBatch host;
  std::vector<std::shared_ptr<KvCache>> caches;
  for (const Sequence* sequence : sequences) {
    const int64_t cached = sequence->cache->length();
    const auto fresh = std::span(sequence->ids).subspan(cached);
    expect(!fresh.empty(), "a sequence grows");
    if (cached == 0 && !sequence->source.empty())
      add_ids(host.source, sequence->source, host.samples);
    add_ids(host, fresh, host.samples++);
    std::iota(host.positions.end() - std::ssize(fresh), host.positions.end(), cached);
    caches.push_back(sequence->cache);
  }
  Tensor logits = model.logits(host, std::make_shared<BatchedKvCache>(device, host, caches));
  for (const Sequence* sequence : sequences)
    sequence->cache->advance(std::ssize(sequence->ids) - sequence->cache->length());
  return logits;
}

Decoder::Decoder(Device& device, Mesh& mesh, const SavedModel& saved, const Tokenizer& tokenizer,
                 DecoderSettings settings)
    : device_(device),
      mesh_(mesh),
      saved_(saved),
      settings_(std::move(settings)),
      mask_(mask_to_fill(saved, tokenizer)),
      choices_(ids_with_tokens(tokenizer, saved.config->vocabulary.size)) {
  const int64_t bytes = cache_bytes_per_token(*saved.config, settings_.type, mesh.tensor.size());
  cache_tokens_ = mesh.world.min(device.capacity_bytes()) / std::max<int64_t>(bytes, 1);
}

void Decoder::check_fits(const Prompt& prompt, std::string_view request) const {
  if (prompt.length() > cache_tokens_) {
    refuse("{} needs more memory for the KV cache than the {} MiB of {}; ask for fewer", request,
           device_.capacity_bytes() / kMiB, device_.description());
  }
  check_positions(*saved_.config, prompt.length(), request);
}

void Decoder::load(int64_t positions) {
  if (positions <= positions_ &&
      needs_long_rope(*saved_.config, positions) == needs_long_rope(*saved_.config, positions_))
    return;
  positions_ = std::max(positions, settings_.spare_positions);
  if (needs_long_rope(*saved_.config, positions_) && !needs_long_rope(*saved_.config, positions))
    positions_ = saved_.config->attention.rotary.longrope.original_positions;
  model_.reset();
  model_ = load_model(device_, mesh_, saved_, settings_.type, positions_,
                      {.mesh = {.tensor = mesh_.tensor.size()}});
}

void Decoder::prepare(std::span<const Prompt> prompts) {
  int64_t longest = 0;
  int64_t longest_without_long_rope = 0;
  for (const Prompt& prompt : prompts) {
    const int64_t positions = positions_of(prompt);
    longest = std::max(longest, positions);
    if (!needs_long_rope(*saved_.config, positions))
      longest_without_long_rope = std::max(longest_without_long_rope, positions);
  }
  load(longest_without_long_rope > 0 ? longest_without_long_rope : longest);  // run() starts there.
}

void Decoder::run(std::span<const Prompt> prompts, const Listener& listener) {
  if (mask_) return fill_masks(prompts, listener);
  for (const bool is_long : {false, true}) {
    std::vector<size_t> waiting;
    int64_t longest = 0;
    for (size_t i = 0; i < prompts.size(); ++i) {
      if (needs_long_rope(*saved_.config, positions_of(prompts[i])) != is_long) continue;
      longest = std::max(longest, positions_of(prompts[i]));
      if (prompts[i].max_new_tokens > 0) {
        waiting.push_back(i);
      } else {
        listener.end(i, /*met_end_token=*/false);
      }
    }
    if (waiting.empty()) continue;
    load(longest);
    decode(prompts, waiting, listener);
  }
}

/// Starts the first waiting prompts, as many as there is room for, and returns their number.
int64_t Decoder::admit(std::span<const Prompt> prompts, std::span<const size_t> waiting,
                       std::list<Running>& running) const {
  int64_t cached = 0;
  for (const Running& sequence : running) cached += prompts[sequence.prompt].length();
  int64_t admitted = 0;
  for (int64_t tokens = 0; const size_t index : waiting) {
    const Prompt& prompt = prompts[index];
    // Half of the device is left for the weights and the activations.
    const bool has_room = std::ssize(running) < settings_.batch_size && tokens < kTokensPerBatch &&
                          cached + prompt.length() <= cache_tokens_ / 2;
    if (!has_room && !running.empty()) break;
    running.push_back(
        {{std::make_shared<KvCache>(prompt.length()), prompt.ids, prompt.source}, index});
    tokens += std::ssize(prompt.ids) + std::ssize(prompt.source);
    cached += prompt.length();
    ++admitted;
  }
  return admitted;
}

// A pass either reads the prompts of new sequences (prefill), or adds a token to each running one.
void Decoder::decode(std::span<const Prompt> prompts, std::span<const size_t> waiting,
                     const Listener& listener) {
  std::list<Running> running;
  while (!waiting.empty() || !running.empty()) {
    const int64_t admitted = admit(prompts, waiting, running);
    waiting = waiting.subspan(admitted);

    auto next = admitted > 0 ? std::prev(running.end(), admitted) : running.begin();
    std::vector<const Sequence*> batch;
    std::vector<Draw> draws;
    for (auto sequence = next; sequence != running.end(); ++sequence) {
      const Prompt& prompt = prompts[sequence->prompt];
      batch.push_back(&*sequence);
      draws.push_back(
          {&prompt.sampling, std::ssize(sequence->ids) - std::ssize(prompt.ids), sequence->ids});
    }
    for (const int32_t id : choose(next_logits(device_, *model_, batch), draws)) {
      const auto sequence = next++;
      const bool is_end = std::ranges::count(settings_.end_ids, id) > 0;
      if (!is_end) listener.add(sequence->prompt, id);
      sequence->ids.push_back(id);
      if (!is_end && std::ssize(sequence->ids) <= prompts[sequence->prompt].length()) continue;
      listener.end(sequence->prompt, is_end);
      running.erase(sequence);
    }
  }
}

void Decoder::fill_masks(std::span<const Prompt> prompts, const Listener& listener) {
  prepare(prompts);
  for (size_t first = 0; first < prompts.size(); first += settings_.batch_size) {
    const size_t end = std::min<size_t>(first + settings_.batch_size, prompts.size());
    HostBatch host;
    std::vector<Draw> draws;
    std::vector<size_t> owners;
    for (size_t i = first; i < end; ++i) {
      add_ids(host, prompts[i].ids, host.samples++);
      for (int64_t number = 0; const int32_t id : prompts[i].ids) {
        host.labels.push_back(id == mask_ ? id : kNoLabel);
        if (id == mask_) draws.push_back({&prompts[i].sampling, number++});
      }
      owners.resize(draws.size(), i);
    }
    host.token_types.resize(host.tokens.size());
    for (auto owner = owners.begin(); const int32_t id : choose(model_->logits(host, {}), draws))
      listener.add(*owner++, id);
    for (size_t i = first; i < end; ++i) listener.end(i, /*met_end_token=*/true);
  }
}

std::vector<int32_t> Decoder::choose(const Tensor& logits, std::span<const Draw> draws) {
  logits_.resize(logits.size());
  device_.download(logits, logits_.data());
  std::vector<int32_t> ids(draws.size());
  std::vector<Failure> failures(draws.size());
  const auto choose_one = [&](int64_t row, float* /*scratch*/) {
    failures[row] = attempt([&] {
      const auto& [sampling, number, earlier] = draws[row];
      const auto own = std::span(logits_).subspan(row * logits.columns(), logits.columns());
      penalize_repetition(own, earlier, sampling->repetition_penalty);
      // If the tokenizer's ids have gaps, their logits move to the front.
      if (choices_.back() >= std::ssize(choices_))
        std::ranges::transform(choices_, own.begin(), [&](int32_t id) { return own[id]; });
      ids[row] = choices_[sample(own.first(choices_.size()), *sampling, number)];
    });
  };
  if (device_.is_gpu()) {
    for (int64_t row = 0; row < std::ssize(draws); ++row) choose_one(row, nullptr);
  } else {
    as_cpu(device_).run_tasks(std::ssize(draws), 0, choose_one);
  }
  for (const Failure& failure : failures) {
    if (failure) rethrow(failure);
  }
  return ids;
}

}  // namespace megalith
