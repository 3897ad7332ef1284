// What the Hugging Face types that descend from Llama share: their keys in config.json, and the
// names of their tensors. A type calls these, and adds what is its own.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "models/hugging_face.h"

namespace megalith::gpt {

/// What transformers assumes where a config is silent.
struct DecoderDefaults {
  int64_t layers = 32;
  int64_t hidden = 4096;
  int64_t heads = 32;
  int64_t key_value_heads = 0;  ///< 0: as many as query heads.
  int64_t head_size = 0;        ///< 0: the hidden size over the heads.
  int64_t mlp_width = 11008;
  int64_t vocabulary = 32000;
  int64_t max_positions = 2048;
  double epsilon = 1e-6;
  double rotary_base = 1e4;
  std::optional<double> rotary_fraction;  ///< Only in a type that has a `partial_rotary_factor`.
  bool is_tied = false;
  std::optional<int64_t> padding_id;
};

inline bool has_rope(const ModelConfig& model) { return model.positions == nn::Positions::kRotary; }

std::vector<ConfigKey> decoder_keys(const DecoderDefaults& usual);

/// Sets RMSNorm, rotary positions, no biases and no hidden dropout, and reads the padding token.
void read_decoder_basics(const ConfigFields& config, ModelConfig& model,
                         const DecoderDefaults& usual);

/// Reads `hidden_act`, which must give SwiGLU.
void read_swiglu(const ConfigFields& config, ModelConfig& model);

void read_heads(const ConfigFields& config, ModelConfig& model, const DecoderDefaults& usual);
void read_decoder_rotary(const ConfigFields& config, ModelConfig& model,
                         const DecoderDefaults& usual);

/// Calls the four functions above.
void read_decoder(const ConfigFields& config, ModelConfig& model, const DecoderDefaults& usual);
Json write_decoder(const ModelConfig& model);

/// Some types' configs insist on this even if they have a `head_dim`.
void require_heads_divide_hidden(const ModelConfig& model);

/// `attention_bias`: on the queries, keys, values and output, but not in the MLP.
void read_attention_bias(const ConfigFields& config, ModelConfig& model);
Json write_attention_bias(const ModelConfig& model);

/// Whether the layer with this index has full attention in a config without `layer_types`.
using LayerRule = std::function<bool(int64_t)>;

/// The indices of the layers that `layer_types` gives full attention. The rest are of type `other`.
std::vector<int64_t> read_full_layers(const ConfigFields& config, int64_t layers,
                                      const LayerRule& is_full, const char* other);
Json write_layer_types(int64_t layers, const std::vector<int64_t>& full_layers, const char* other);

/// Reads `sliding_window`, and returns 0 if there is no window.
int64_t read_window_size(const ConfigFields& config, int64_t usual);

/// The same for a type that has a window only if `use_sliding_window` is true.
int64_t read_optional_window_size(const ConfigFields& config, int64_t usual);

/// Gives the sliding layers of `layer_types` a window of `size`. Without a rule the type has the
/// same window in all layers, whatever that key says.
void read_windows(const ConfigFields& config, ModelConfig& model, int64_t size,
                  const LayerRule& is_full = nullptr);

/// Writes `layer_types`, and `sliding_window` if there is one.
Json write_windows(const ModelConfig& model);

/// Maps the embedding, the head, the norms around the branches and the final norm. `map_block` maps
/// the rest of each block, whose index it gets.
void map_decoder(const TensorMap& root,
                 const std::function<void(const TensorMap&, int64_t)>& map_block);

/// Maps `self_attn`, with its QK norm.
void map_attention(const TensorMap& block);
void map_mlp(const TensorMap& block);

/// Maps a decoder whose blocks have just that attention and that MLP.
void map_dense_decoder(const TensorMap& root);

}  // namespace megalith::gpt
