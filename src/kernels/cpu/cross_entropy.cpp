#include "kernels/cross_entropy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/cross_entropy.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/logits-inl.h"
#include "kernels/cpu/soft_cap-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

/// Writes e^(logit - shift) and returns their sum. Short runs keep the sum's rounding small.
float exponentiate(const Row& logits, float shift, float* powers) {
  constexpr int64_t kRun = 64 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < logits.size(); first += kRun) {
    Floats sum = splat(0);
    for (int64_t i = first; i < std::min(first + kRun, logits.size()); i += kLanes) {
      const Floats power = logits.inside(i, exponential(logits.load(i) - splat(shift)), splat(0));
      store(power, powers + i);
      sum += power;
    }
    total += sum_of(sum);
  }
  return static_cast<float>(total);
}

/// Leaves the exponentials in `powers`. The label is a column, which may lie outside the row.
LogitSummary summarise(const Row& logits, int64_t label, float* powers) {
  if (logits.size() == 0) return {};
  const float largest = largest_of(logits);
  return {largest, exponentiate(logits, largest, powers),
          label >= 0 && label < logits.size() ? logits.get(label) : 0};
}

/// The same for the classes of all ranks; the exponentials are needed only for a gradient.
LogitSummary summarise_all(const CrossEntropy& call, int64_t token, const Row& logits,
                           float* powers) {
  const int64_t tokens = call.logits.rows();
  const LogitSummary whole = LogitSummary::merge(call.summaries.data<LogitSummary>(token),
                                                 call.summaries.rows() / tokens, tokens);
  if (call.weight) exponentiate(logits, whole.largest, powers);
  return whole;
}

/// Replaces the logits by their gradient, given their exponentials.
void write_gradient(const CrossEntropy& call, Row logits, int64_t label, float token_weight,
                    const LogitSummary& summary, float* powers) {
  const float weight = *call.weight.data<float>() * token_weight;
  float factor = weight / summary.sum;
  float label_term = summary.sum;
  if (call.z_weight) {
    // The z-loss adds to the factor on the probabilities, but not to that on the label's term.
    const float z_factor = 2 * *call.z_weight.data<float>() * token_weight * summary.log_sum_exp();
    const Floats both = splat((weight + z_factor) / summary.sum);
    for (int64_t i = 0; i < logits.size(); i += kLanes) store(load(powers + i) * both, powers + i);
    factor = 1;
    label_term = weight;
  }
  if (label >= 0 && label < logits.size()) powers[label] -= label_term;
  if (const float cap = call.cap; cap > 0) {
    for (int64_t i = 0; i < logits.size(); i += kLanes)
      store(load(powers + i) * soft_cap_derivative(logits.load(i), cap), powers + i);
  }
  for (int64_t i = 0; i < logits.size(); i += kLanes)
    logits.store(i, load(powers + i) * splat(factor));
}

/// Without a label, it returns a summary whose losses are 0.
LogitSummary score_token(const CrossEntropy& call, int64_t token, float token_weight,
                         float* powers) {
  const int64_t label = *call.labels.data<int64_t>(token);
  if (label < 0) {
    clear(Row(call.logits, token));
    return {.largest = 0, .sum = 1};
  }
  const int64_t column = label - call.first_class;
  const Row logits(call.logits, token, 0, call.classes);
  const LogitSummary summary = call.summaries ? summarise_all(call, token, logits, powers)
                                              : summarise(logits, column, powers);
  if (call.weight) {
    write_gradient(call, logits, column, token_weight, summary, powers);
    clear(Row(call.logits, token, call.classes, call.logits.columns() - call.classes));
  }
  return summary;
}

/// Calls `body(token, powers)` on all threads, with room for one token's exponentials.
template <class Body>
void for_tokens(CpuDevice& device, const Tensor& logits, const Body& body) {
  const auto [tokens, columns] = logits.shape();
  const int64_t step = divide_up(2 * kTaskElements, columns);
  const auto run_task = [&](int64_t task, float* powers) HWY_ATTR {
    for (int64_t token = task * step; token < std::min(tokens, (task + 1) * step); ++token) {
      body(token, powers);
    }
  };
  device.run_tasks(divide_up(tokens, step), round_up(columns, kLanes), run_task);
}

void summarise_logits(CpuDevice& device, const SummariseLogits& call) {
  for_tokens(device, call.logits, [&](int64_t token, float* powers) HWY_ATTR {
    const int64_t label = *call.labels.data<int64_t>(token);
    const Row logits(call.logits, token, 0, label < 0 ? 0 : call.classes);
    *call.summary.data<LogitSummary>(token) = summarise(logits, label - call.first_class, powers);
  });
}

void cross_entropy(CpuDevice& device, const CrossEntropy& call) {
  for_tokens(device, call.logits, [&](int64_t token, float* powers) HWY_ATTR {
    const float weight = call.token_weights ? *call.token_weights.data<float>(token) : 1;
    const LogitSummary summary = score_token(call, token, weight, powers);
    const float loss = summary.loss();
    *call.losses.data<float>(token) = weight * loss;
    if (call.log_probabilities) *call.log_probabilities.data<float>(token) = 0 - loss;
    if (call.z_losses) *call.z_losses.data<float>(token) = weight * summary.z_loss();
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(SummariseLogits, summarise_logits)
MEGALITH_DISPATCH(CrossEntropy, cross_entropy)
}  // namespace megalith
#endif
