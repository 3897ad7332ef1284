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
  MEGALITH_HOST_DEVICE uint64_t sample(int64_t token) const { return origins_[token][0]; }
  MEGALITH_HOST_DEVICE uint64_t position(int64_t token) const { return origins_[token][1]; }

  MEGALITH_HOST_DEVICE uint32_t word(int64_t token, int64_t number) const {
    return random_bits(stream_, origins_[token][0], position(token) << 32 | number).words[0];
  }

 private:
  RandomStream stream_;
  Rows<int64_t> origins_;
};

MEGALITH_HOST_DEVICE inline float largest(const float* values, int64_t count) {
  float most = values[0];
  for (int64_t i = 1; i < count; ++i) most = values[i] > most ? values[i] : most;
  return most;
}

/// It chooses valid experts even if the logits are NaN, as after an overflow.
class TopK {
 public:
  explicit TopK(const RouterTopK& call)
      : logits_(call.logits),
        probabilities_(call.probabilities),
        bias_(call.bias),
        choices_(call.choices),
        noise_(call.noise),
        real_tokens_(call.real_tokens),
        rule_(call.rule),
        group_size_(call.logits.columns() / call.rule.groups),
        is_plain_(call.is_plain()) {}

  MEGALITH_HOST_DEVICE void operator()(int64_t token) const {
    if (token >= real_tokens_) {
      for (int64_t e = 0; e < logits_.width(); ++e) probabilities_[token][e] = 0;
      for (int64_t j = 0; j < choices_.width(); ++j) choices_[token][j] = kDropped;
      return;
    }
    write_probabilities(logits_[token], probabilities_[token]);
    const uint64_t groups = rule_.groups > 1 ? best_groups(token) : 1;
    choose(token, groups, 0, noise_ ? 1 : choices_.width());
    if (noise_) choose(token, groups, 1, choices_.width());
  }

 private:
  MEGALITH_HOST_DEVICE static bool has(uint64_t groups, int64_t group) {
    return (groups >> group & 1) != 0;
  }

  MEGALITH_HOST_DEVICE void write_probabilities(const float* logits, float* out) const {
    const int64_t experts = logits_.width();
    if (rule_.score == ScoreFunction::kSigmoid) {
      for (int64_t e = 0; e < experts; ++e) out[e] = 1 / (1 + expf(-logits[e]));
      return;
    }
    const float most = largest(logits, experts);
    float sum = 0;
    for (int64_t e = 0; e < experts; ++e) sum += out[e] = expf(logits[e] - most);
    for (int64_t e = 0; e < experts; ++e) out[e] /= sum;
  }

  /// Logits tell experts apart even where their probabilities round to the same number.
  MEGALITH_HOST_DEVICE float score_of(int64_t token, int64_t expert) const {
    if (is_plain_) return logits_[token][expert];
    return probabilities_[token][expert] + (bias_ ? bias_[0][expert] : 0);
  }

  MEGALITH_HOST_DEVICE float score_of_group(int64_t token, int64_t group) const {
    float first = score_of(token, group * group_size_);
    float second = -FLT_MAX;
    for (int64_t i = 1; i < group_size_; ++i) {
      const float score = score_of(token, group * group_size_ + i);
      second = fmaxf(second, fminf(first, score));
      first = fmaxf(first, score);
    }
    return group_size_ > 1 ? first + second : first;
  }

  /// The chosen groups, as a bit mask.
  MEGALITH_HOST_DEVICE uint64_t best_groups(int64_t token) const {
    float scores[RouterChoice::kMaxGroups];
    for (int64_t group = 0; group < rule_.groups; ++group)
      scores[group] = score_of_group(token, group);
    uint64_t groups = 0;
    for (int64_t j = 0; j < rule_.top_groups; ++j) {
      int64_t best = 0;
      for (int64_t group = 1; group < rule_.groups; ++group) {
        if (has(groups, best) || (!has(groups, group) && scores[group] > scores[best]))
          best = group;
      }
      groups |= uint64_t{1} << best;
    }
    return groups;
  }

  MEGALITH_HOST_DEVICE float noisy_score_of(int64_t token, int64_t expert) const {
    return score_of(token, expert) - logf(-logf(unit_interval(noise_.word(token, expert))));
  }

  /// Fills the choices from `first` up to `end`, best first, by inserting each expert in turn.
  /// `first` is 0, or 1 for the choices that have noise.
  MEGALITH_HOST_DEVICE void choose(int64_t token, uint64_t groups, int64_t first,
                                   int64_t end) const {
    const auto score = [&](int64_t expert) {
      return first == 0 ? score_of(token, expert) : noisy_score_of(token, expert);
    };
    int64_t* chosen = choices_[token];
    int64_t filled = first;
    for (int64_t group = 0; group < rule_.groups; ++group) {
      if (!has(groups, group)) continue;
      for (int64_t e = group * group_size_; e < (group + 1) * group_size_; ++e) {
        if (first > 0 && e == chosen[0]) continue;
        const float own = score(e);
        int64_t place = filled;
        for (; place > first && own > score(chosen[place - 1]); --place) {
          if (place < end) chosen[place] = chosen[place - 1];
        }
        if (place < end) chosen[place] = e;
        if (filled < end) ++filled;
      }
    }
  }

  Rows<float> logits_;
  Rows<float> probabilities_;
  Rows<float> bias_;
  Rows<int64_t> choices_;
  Draws noise_;
  int64_t real_tokens_;
  RouterChoice rule_;
  int64_t group_size_;
  bool is_plain_;
};

class ZLoss {
 public:
  explicit ZLoss(const RouterZLoss& call)
      : logits_(call.logits),
        terms_(call.terms),
        weight_(call.weight),
        logit_gradient_(call.logit_gradient),
        real_tokens_(call.real_tokens),
        factor_(call.factor) {}

  MEGALITH_HOST_DEVICE void operator()(int64_t token) const {
    const bool is_real = token < real_tokens_;
    const float* logits = logits_[token];
    const float most = largest(logits, logits_.width());
    float sum = 0;
    for (int64_t e = 0; e < logits_.width(); ++e) sum += expf(logits[e] - most);
    const float lse = most + logf(sum);
    *terms_[token] = is_real ? factor_ * lse * lse : 0;
    if (!logit_gradient_) return;
    const float slope = *weight_[0] * 2 * factor_ * lse / sum;
    for (int64_t e = 0; e < logits_.width(); ++e)
      logit_gradient_[token][e] = is_real ? slope * expf(logits[e] - most) : 0;
  }

 private:
  Rows<float> logits_;
  Rows<float> terms_;
  Rows<float> weight_;
  Rows<float> logit_gradient_;
  int64_t real_tokens_;
  float factor_;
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
    if (top_k_ == 1) return uint64_t{draws_.word(token, 0)} << 31 | token;
    const uint64_t order = static_cast<uint64_t>(index % 2) << 31 | draws_.position(token);
    return order << 31 | (draws_.sample(token) & INT32_MAX);
  }

 private:
  Draws draws_;
  int64_t top_k_;
};

/// What the forward and backward passes share.
struct Gates {
  explicit Gates(const GateOperands& operands)
      : probabilities(operands.probabilities),
        choices(operands.choices),
        counts(operands.counts),
        normalises(operands.normalises),
        is_sigmoid(operands.score == ScoreFunction::kSigmoid),
        min_sum(is_sigmoid ? 1e-20F : FLT_EPSILON),
        balance_factor(operands.balance_factor),
        scale(operands.scale) {}

  MEGALITH_HOST_DEVICE float chosen(int64_t token, int64_t j) const {
    const int64_t expert = choices[token][j];
    return expert == kDropped ? 0 : probabilities[token][expert];
  }

  MEGALITH_HOST_DEVICE float divisor(int64_t token) const {
    if (!normalises) return 1;
    float sum = 0;
    for (int64_t j = 0; j < choices.width(); ++j) sum += chosen(token, j);
    return sum < min_sum ? min_sum : sum;
  }

  /// The derivative of the load-balancing loss by a token's probability of this expert.
  MEGALITH_HOST_DEVICE float derivative(int64_t expert) const {
    return balance_factor * static_cast<float>(counts[0][expert]);
  }

  /// The sum of a token's probabilities.
  MEGALITH_HOST_DEVICE float total(int64_t token) const {
    if (!is_sigmoid) return 1;
    float sum = min_sum;
    for (int64_t e = 0; e < probabilities.width(); ++e) sum += probabilities[token][e];
    return sum;
  }

  MEGALITH_HOST_DEVICE float balance_term(int64_t token) const {
    float term = 0;
    for (int64_t e = 0; e < counts.width(); ++e) term += derivative(e) * probabilities[token][e];
    return term / total(token);
  }

  Rows<float> probabilities;
  Rows<int64_t> choices;
  Rows<double> counts;
  bool normalises;
  bool is_sigmoid;
  /// DeepSeek's or DeepSpeed's lower bound on a sum of gates, all of which may have been dropped.
  float min_sum;
  float balance_factor;
  float scale;
};

class GatesForward : Gates {
 public:
  explicit GatesForward(const RouterGates& call)
      : Gates(call.operands), gates_(call.gates), balance_terms_(call.balance_terms) {}

  MEGALITH_HOST_DEVICE void operator()(int64_t token) const {
    const float sum = divisor(token);
    for (int64_t j = 0; j < gates_.width(); ++j) gates_[token][j] = chosen(token, j) / sum * scale;
    if (counts) *balance_terms_[token] = balance_term(token);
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

  // With g the gradient of the probabilities p, that of the logits is p * (g - Σ p g) for the
  // softmax, and p * (1 - p) * g for sigmoids.
  MEGALITH_HOST_DEVICE void operator()(int64_t token) const {
    const int64_t experts = probabilities.width();
    const float* p = probabilities[token];
    float* g = logit_gradient_[token];
    write_balance_gradient(token, g);
    add_gates_gradient(token, g);
    if (is_sigmoid) {
      for (int64_t e = 0; e < experts; ++e) g[e] *= p[e] * (1 - p[e]);
      return;
    }
    float mean = 0;
    for (int64_t e = 0; e < experts; ++e) mean += p[e] * g[e];
    for (int64_t e = 0; e < experts; ++e) g[e] = p[e] * (g[e] - mean);
  }

 private:
  MEGALITH_HOST_DEVICE void write_balance_gradient(int64_t token, float* g) const {
    const float weight = counts ? *balance_weight_[0] / total(token) : 0;
    const float through_total = counts && is_sigmoid ? balance_term(token) : 0;
    for (int64_t e = 0; e < probabilities.width(); ++e)
      g[e] = counts ? weight * (derivative(e) - through_total) : 0;
  }

  MEGALITH_HOST_DEVICE void add_gates_gradient(int64_t token, float* g) const {
    const float* gradient = gate_gradient_[token];
    const float sum = divisor(token);
    float through_sum = 0;
    for (int64_t j = 0; normalises && sum > min_sum && j < choices.width(); ++j)
      through_sum += gradient[j] * (chosen(token, j) / sum);
    for (int64_t j = 0; j < choices.width(); ++j) {
      const int64_t expert = choices[token][j];
      if (expert != kDropped) g[expert] += (gradient[j] - through_sum) / sum * scale;
    }
  }

  Rows<float> gate_gradient_;
  Rows<float> balance_weight_;
  Rows<float> logit_gradient_;
};

}  // namespace megalith::per_token
