// The optimizer's settings, and the values that change with each update.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace megalith {

enum class OptimizerKind { kAdam, kSgd, kLamb, kLion, kAdagrad, kMuon };

/// See train/qk_clip.h.
struct QkClipSettings {
  bool is_on = false;
  double threshold = 100;
  double alpha = 0.5;  ///< Queries get this power of the factor, and keys the rest.
};

struct OptimizerSettings {
  OptimizerKind kind = OptimizerKind::kAdam;
  double clip = 1;     ///< The maximum gradient norm; 0 for no clipping.
  double beta1 = 0.9;  ///< With Muon, these three apply to the parameters left to Adam.
  double beta2 = 0.999;
  double epsilon = 1e-8;
  bool corrects_bias = true;  ///< Adam's and LAMB's.
  bool has_l2_decay = false;  ///< Adam adds the weight decay to the gradient.
  double momentum = 0.9;      ///< SGD's and Muon's.

  // LAMB's.
  double min_trust_ratio = 0.01;
  double max_trust_ratio = 10;
  bool has_epsilon_inside_root = false;

  // Muon's.
  bool is_nesterov = true;
  int64_t newton_schulz_steps = 6;

  QkClipSettings qk_clip;
  double ema_decay = 0;  ///< Of the weights' running average; 0 for none.
};

/// That average is stored with the optimizer's state, under this suffix.
inline constexpr const char* kEmaSuffix = ".ema";

/// The suffixes of the names of an optimizer's state tensors. With Muon, the parameters that are
/// left to Adam have Adam's.
std::vector<std::string_view> state_names(OptimizerKind kind);

struct Update {
  int64_t number = 1;  ///< Counts applied updates, starting at 1.
  double learning_rate = 0;
  double loss_scale = 1;  ///< The factor that the gradients carry.
  double weight_decay = 0;
  double decoupled_lr = 0;  ///< The learning rate of parameters whose rule asks for it.
};

}  // namespace megalith
