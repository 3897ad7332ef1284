// Generates token ids for many prompts, with continuous batching: a sequence that ends leaves the
// batch, and the next prompt takes its place. No prompt's result depends on the others, beyond the
// rounding of GEMMs.
#pragma once

#include <functional>
#include <list>
#include <span>
#include <vector>

#include "infer/sampler.h"
#include "infer/saved_model.h"

namespace megalith {

struct Prompt {
  std::vector<int32_t> ids;     ///< The decoder's start, or BERT's text.
  std::vector<int32_t> source;  ///< For an encoder.
  int64_t max_new_tokens = 0;
  SamplingSettings sampling;

  /// The positions that a decoder needs. Its last new token is never fed back.
  int64_t length() const { return std::ssize(ids) + std::max<int64_t>(max_new_tokens - 1, 0); }
};

/// A growing sequence of tokens, whose keys and values are kept so that each is computed once.
struct Sequence {
  std::shared_ptr<KvCache> cache;
  std::vector<int32_t> ids;
  std::span<const int32_t> source;
};

/// Runs the tokens that are not yet in their caches, of which each sequence must have some, and
/// gives the fp32 logits [sequences, vocabulary] that follow. With an encoder, either all the
/// caches are empty or none is.
Tensor next_logits(Device& device, Engine& model, std::span<const Sequence* const> sequences);

/// The mask token, if the model fills masks instead of continuing a text.
inline std::optional<int32_t> mask_to_fill(const SavedModel& saved, const Tokenizer& tokenizer) {
  return predicts_in_place(saved.objective()) ? tokenizer.roles().mask : std::nullopt;
}

struct DecoderSettings {
  DType type = DType::kF32;
  int64_t batch_size = 16;
  std::vector<int32_t> end_ids;
  /// The model is built for at least this many positions, so that longer prompts can follow.
  int64_t spare_positions = 0;
};

/// All ranks of the mesh make the same calls, and get the same tokens.
class Decoder {
 public:
  /// Each takes the index of a prompt. An end token is not passed on.
  struct Listener {
    std::function<void(size_t, int32_t)> add;
    std::function<void(size_t, bool met_end_token)> end = [](size_t, bool) {};
  };

  /// The device, the mesh and the model must outlive it.
  Decoder(Device& device, Mesh& mesh, const SavedModel& saved, const Tokenizer& tokenizer,
          DecoderSettings settings);

  /// Refuses a prompt for which the model or the device has no room. `request` says in the user's
  /// words what asks for it.
  void check_fits(const Prompt& prompt, std::string_view request) const;

  /// Loads the model now, which otherwise happens when it is needed.
  void prepare(std::span<const Prompt> prompts);

  /// For BERT, the tokens are those of the masks, each chosen without knowing the others.
  void run(std::span<const Prompt> prompts, const Listener& listener);

 private:
  struct Running : Sequence {
    size_t prompt = 0;
  };

  /// One row of logits, and how a token is chosen from it.
  struct Draw {
    const SamplingSettings* sampling;
    int64_t number;
    std::span<const int32_t> earlier;
  };

  void load(int64_t positions);
  int64_t admit(std::span<const Prompt> prompts, std::span<const size_t> waiting,
                std::list<Running>& running) const;
  void decode(std::span<const Prompt> prompts, std::span<const size_t> waiting,
              const Listener& listener);
  void fill_masks(std::span<const Prompt> prompts, const Listener& listener);
  std::vector<int32_t> choose(const Tensor& logits, std::span<const Draw> draws);

  Device& device_;
  Mesh& mesh_;
  const SavedModel& saved_;
  DecoderSettings settings_;
  std::optional<int32_t> mask_;
  std::vector<int32_t> choices_;  // The ids that may be sampled, in order.
  int64_t cache_tokens_;          // A KV cache of this many would fill a device.
  std::unique_ptr<Engine> model_;
  int64_t positions_ = 0;  // For which the model is built.
  std::vector<float> logits_;
};

}  // namespace megalith
