// What all modules share: the settings of their stack, and the result type of a residual branch.
#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <utility>

#include "kernels/norm.h"
#include "nn/builder.h"

namespace megalith::nn {

enum class Positions { kLearned, kRotary, kNone, kRelative, kAlibi };

struct NormSettings {
  NormKind kind = NormKind::kLayer;
  double epsilon = 1e-5;
  bool is_zero_centered = false;  ///< The gain is 1 plus the stored weight, as in Gemma.
};

/// The maximal update parametrization, under which a narrow model's learning rate suits a wide one.
struct MupSettings {
  bool is_on = false;
  std::optional<int64_t> base_hidden;
  std::optional<double> base_head_size;
  double attention_power = 1;
  double embedding_multiplier = 1;
  std::optional<double> output_multiplier;

  // Each of these three is 1 without muP.
  double width_multiplier(int64_t hidden) const {
    return static_cast<double>(hidden) / static_cast<double>(base_hidden.value_or(hidden));
  }
  double logit_factor(int64_t hidden) const {
    return output_multiplier.value_or(1 / width_multiplier(hidden));
  }
  /// On top of 1 / sqrt(head size).
  double attention_factor(int64_t head_size) const {
    if (!is_on) return 1;
    return std::sqrt(base_head_size.value_or(1)) * std::pow(head_size, 0.5 - attention_power);
  }
};

/// What is the same in all layers of a transformer.
struct StackSettings {
  int64_t layers = 0;
  int64_t hidden = 0;
  Positions positions = Positions::kLearned;
  int64_t max_positions = 0;
  NormSettings norm;
  bool has_biases = true;  ///< In attention and the MLP. LayerNorm always has its own.
  double hidden_dropout = 0.1;
  double init_std = 0.02;
  bool scales_init_by_depth = true;
  bool has_zero_output_init = false;
  MupSettings mup;

  /// Of the matrices that write to the residual stream, so that it does not grow with depth.
  double output_init_std() const {
    if (has_zero_output_init) return 0;
    return init_std / (scales_init_by_depth ? std::sqrt(2 * layers) : 1);
  }
};

/// The result of attention or an MLP, whose last GEMM has yet to run. In `x + branch` that GEMM
/// also adds the residual, which saves a pass over memory. Used as a Value, it adds nothing.
class [[nodiscard]] Branch {
 public:
  explicit Branch(std::function<Value(const Value& residual)> finish)
      : finish_(std::move(finish)) {}

  operator Value() && { return finish_({}); }

  friend Value operator+(const Value& residual, Branch&& branch) {
    return branch.finish_(residual);
  }

 private:
  std::function<Value(const Value&)> finish_;
};

/// Runs a region with one result, and recomputes it if the pass has selective recomputation.
inline Value recompute_selectively(Context& context, const Values& inputs, Tape::Region region) {
  if (!context.recomputes_attention) return region(inputs).front();
  return context.tape.recompute(context.device, inputs, std::move(region)).front();
}

}  // namespace megalith::nn
