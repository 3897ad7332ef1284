// The routing of one token, shared by all devices. There are few experts compared with the hidden
// size, so one thread handles a token.
#pragma once

#include <cfloat>
#include <cmath>

#include "kernels/route.h"

namespace megalith::per_token {

/// A contiguous tensor, or none.
template <class T>
class Rows {
 public:
  explicit Rows(const Tensor& tensor) : data_(tensor.data<T>()), width_(tensor.columns()) {}

  MEGALITH_HOST_DEVICE explicit operator bool() const { return data_ != nullptr; }
  MEGALITH_HOST_DEVICE T* operator[](int64_t row) const { return data_ + row * width_; }
  MEGALITH_HOST_DEVICE int64_t width() const { return width_; }

 private:
  T* data_;
  int64_t width_;
};

class Draws {
 public:
  explicit Draws(const TokenRandomness& draws) : stream_(draws.stream), origins_(draws.origins) {}

  MEGALITH_HOST_DEVICE explicit operator bool() const { return static_cast<bool>(origins_); }
  MEGALITH_HOST_DEVICE uint64_t position(int64_t token) const { return origins_[token][1]; }

  MEGALITH_HOST_DEVICE uint32_t word(int64_t token, int64_t number) const {
    return random_bits(stream_, origins_[token][0], position(token) << 32 | number).words[0];
  }

 private:
  RandomStream stream_;
  Rows<int64_t> origins_;
};

class TopK {
 public:
  explicit TopK(const RouterTopK& call)
      : logits_(call.logits),
        probabilities_(call.probabilities),
        choices_(call.choices),
        noise_(call.noise),
        real_tokens_(call.real_tokens) {}

  MEGALITH_HOST_DEVICE void operator()(int64_t token) const {
    const bool is_real = token < real_tokens_;
    for (int64_t j = 0; j < choices_.width(); ++j)
      choices_[token][j] = is_real ? best_left(token, j) : kDropped;
    const float* logits = logits_[token];
    float* out = probabilities_[token];
    float sum = 0;
    for (int64_t e = 0; e < logits_.width(); ++e) {
      out[e] = is_real ? expf(logits[e] - logits[choices_[token][0]]) : 0;
      sum += out[e];
    }
    for (int64_t e = 0; is_real && e < logits_.width(); ++e) out[e] /= sum;
  }

 private:
  /// Returns a valid expert even if the logits are NaN, as after an overflow.
  MEGALITH_HOST_DEVICE int64_t best_left(int64_t token, int64_t chosen) const {
    int64_t best = kDropped;
    float best_score = 0;
    for (int64_t e = 0; e < logits_.width(); ++e) {
      float score = logits_[token][e];
      if (chosen > 0 && noise_) score -= logf(-logf(unit_interval(noise_.word(token, e))));
      bool wins = best == kDropped || score > best_score;
      for (int64_t j = 0; wins && j < chosen; ++j) wins = choices_[token][j] != e;
      if (!wins) continue;
      best = e;
      best_score = score;
    }
    return best;
  }

  Rows<float> logits_;
  Rows<float> probabilities_;
  Rows<int64_t> choices_;
  Draws noise_;
  int64_t real_tokens_;
};

/// An expert keeps the choices with the lowest keys. The keys of one expert are all distinct.
class DropKey {
 public:
  static constexpr int kBits = 63;

  explicit DropKey(const DropOverCapacity& call)
      : draws_(call.draws), top_k_(call.choices.columns()) {}

  /// `index` counts through all tokens' choices.
  MEGALITH_HOST_DEVICE uint64_t operator()(int64_t index) const {
    const int64_t token = index / top_k_;
    const uint64_t order = top_k_ == 1
                               ? draws_.word(token, 0)
                               : static_cast<uint64_t>(index % 2) << 31 | draws_.position(token);
    return order << 31 | token;
  }

 private:
  Draws draws_;
  int64_t top_k_;
};

/// What the forward and backward passes share.
struct Gates {
  /// DeepSpeed's lower bound on the sum of a token's gates, all of which may have been dropped.
  static constexpr float kMinSum = FLT_EPSILON;

  explicit Gates(const GateOperands& operands)
      : probabilities(operands.probabilities),
        choices(operands.choices),
        counts(operands.counts),
        normalises(operands.normalises),
        balance_factor(operands.balance_factor) {}

  MEGALITH_HOST_DEVICE float chosen(int64_t token, int64_t j) const {
    const int64_t expert = choices[token][j];
    return expert == kDropped ? 0 : probabilities[token][expert];
  }

  MEGALITH_HOST_DEVICE float divisor(int64_t token) const {
    if (!normalises) return 1;
    float sum = 0;
    for (int64_t j = 0; j < choices.width(); ++j) sum += chosen(token, j);
    return sum < kMinSum ? kMinSum : sum;
  }

  /// The derivative of the load-balancing loss by a token's probability of this expert.
  MEGALITH_HOST_DEVICE float derivative(int64_t expert) const {
    return balance_factor * static_cast<float>(counts[0][expert]);
  }

  Rows<float> probabilities;
  Rows<int64_t> choices;
  Rows<double> counts;
  bool normalises;
  float balance_factor;
};

class GatesForward : Gates {
 public:
  explicit GatesForward(const RouterGates& call)
      : Gates(call.operands), gates_(call.gates), balance_terms_(call.balance_terms) {}

  MEGALITH_HOST_DEVICE void operator()(int64_t token) const {
    const float sum = divisor(token);
    for (int64_t j = 0; j < gates_.width(); ++j) gates_[token][j] = chosen(token, j) / sum;
    if (!counts) return;
    float term = 0;
    for (int64_t e = 0; e < counts.width(); ++e) term += derivative(e) * probabilities[token][e];
    *balance_terms_[token] = term;
  }

 private:
  Rows<float> gates_;
  Rows<float> balance_terms_;
};

class GatesBackward : Gates {
 public:
  explicit GatesBackward(const RouterBackward& call)
      : Gates(call.operands),
        gate_gradient_(call.gate_gradient),
        balance_weight_(call.balance_weight),
        logit_gradient_(call.logit_gradient) {}

  // With g the gradient of the probabilities p, that of the logits is p * (g - Σ p g).
  MEGALITH_HOST_DEVICE void operator()(int64_t token) const {
    const int64_t experts = probabilities.width();
    const float* p = probabilities[token];
    float* g = logit_gradient_[token];
    for (int64_t e = 0; e < experts; ++e) g[e] = counts ? *balance_weight_[0] * derivative(e) : 0;
    add_gates_gradient(token, g);
    float mean = 0;
    for (int64_t e = 0; e < experts; ++e) mean += p[e] * g[e];
    for (int64_t e = 0; e < experts; ++e) g[e] = p[e] * (g[e] - mean);
  }

 private:
  MEGALITH_HOST_DEVICE void add_gates_gradient(int64_t token, float* g) const {
    const float* gradient = gate_gradient_[token];
    const float sum = divisor(token);
    float through_sum = 0;
    for (int64_t j = 0; normalises && sum > kMinSum && j < choices.width(); ++j)
      through_sum += gradient[j] * (chosen(token, j) / sum);
    for (int64_t j = 0; j < choices.width(); ++j) {
      const int64_t expert = choices[token][j];
      if (expert != kDropped) g[expert] += (gradient[j] - through_sum) / sum;
    }
  }

  Rows<float> gate_gradient_;
  Rows<float> balance_weight_;
  Rows<float> logit_gradient_;
};

}  // namespace megalith::per_token
