// The settings of LoRA. An adapted linear layer has two more parameters, which are laid out as
// ops/core/lora.h says: `lora_a` and `lora_b`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace megalith::nn {

inline constexpr const char* kLoraA = "lora_a";
inline constexpr const char* kLoraB = "lora_b";

inline bool is_lora_parameter(std::string_view name) {
  return name.ends_with(kLoraA) || name.ends_with(kLoraB);
}

struct LoraSettings {
  int64_t rank = 0;  ///< 0 without LoRA.
  std::optional<double> alpha;

  // Whether projections share one pair of A and B, because they are one layer in Hugging Face.
  bool fuses_qkv = false;
  bool fuses_gate_and_up = false;

  std::string base;  ///< The Hugging Face model that the adapters were added to, if any.
  bool has_changed_base = false;  ///< Whether other parameters or RoPE have changed since then.

  bool is_on() const { return rank > 0; }
  double scale() const { return alpha ? *alpha / static_cast<double>(rank) : 1; }
};

}  // namespace megalith::nn
