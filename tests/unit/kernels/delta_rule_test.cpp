// The reference is the recurrence, token by token, which shares no step with the chunked form.
#include "kernels/delta_rule.h"

#include <algorithm>

#include "harness.h"

namespace megalith {
namespace {

/// The bounds that a Matrix keeps grow with every token, while the rule's errors fade. So a result
/// may differ by this share of its largest element instead.
Matrix within_rule_error(const Matrix& x) {
  constexpr double kShare = 0x1p-18;
  double largest = 0;
  for (int64_t i = 0; i < x.shape().size(); ++i)
    largest = std::max(largest, std::abs(x(i / x.columns(), i % x.columns()).value));
  return {x.shape(), [&](int64_t i, int64_t j) { return Number{x(i, j).value, kShare * largest}; }};
}

/// A row divided by its length.
struct UnitRow {
  Matrix factor;
  Matrix row;

  explicit UnitRow(const Matrix& x) : factor(1 / sqrt(row_sums(x * x) + 1e-6)), row(x * factor) {}

  Matrix backward(const Matrix& gradient) const {
    return factor * (gradient - row * row_sums(row * gradient));
  }
};

struct DeltaInputs {
  DeltaHeads heads;
  std::vector<int64_t> offsets;
  Matrix qkv, gates, log_rates, step_biases, initial_state, out_gradient, final_state_gradient;
};

struct DeltaReference : DeltaInputs {
  Matrix out = out_gradient;
  Matrix final_state = initial_state;
  /// As if every value head had its own q and k: one matrix for each place in a group.
  std::vector<Matrix> qkv_gradients = std::vector(heads.group(), Matrix(qkv.shape(), 0.0));
  Matrix gates_gradient = gates;
  Matrix decay_terms = gates;
  Matrix initial_state_gradient = initial_state;

  explicit DeltaReference(const DeltaInputs& inputs) : DeltaInputs(inputs) {
    for (int64_t head = 0; head < heads.values; ++head) {
      const Box box{head * heads.key_size, 0, {heads.key_size, heads.value_size}};
      const Matrix zeros(box.shape, 0.0);
      for (size_t i = 1; i < offsets.size(); ++i) {
        const Matrix gradient =
            run_from(head, offsets[i - 1], offsets[i], i == 1 ? initial_state.slice(box) : zeros,
                     i + 1 == offsets.size() ? final_state_gradient.slice(box) : zeros);
        if (i == 1) initial_state_gradient.paste(box.row, 0, gradient);
      }
    }
  }

  /// Both passes over the tokens from `t` to `end`. Returns the gradient of the state `before`.
  Matrix run_from(int64_t head, int64_t t, int64_t end, const Matrix& before,
                  const Matrix& end_gradient) {
    if (t == end) {
      final_state.paste(head * heads.key_size, 0, before);
      return end_gradient;
    }
    const int64_t q_at = head / heads.group() * heads.group_width();
    const int64_t k_at = q_at + heads.key_size;
    const int64_t v_at = k_at + heads.key_size + head % heads.group() * heads.value_size;
    const UnitRow q(qkv.slice({t, q_at, {1, heads.key_size}}));
    const UnitRow k(qkv.slice({t, k_at, {1, heads.key_size}}));
    const double scale = 1 / std::sqrt(heads.key_size);
    const double beta = 1 / (1 + std::exp(-gates(t, 2 * head).value));
    const double odds = std::exp(gates(t, 2 * head + 1).value + step_biases(0, head).value);
    const double rate = std::exp(log_rates(0, head).value);
    const double log_alpha = -rate * std::log1p(odds);
    const Matrix decayed = before * std::exp(log_alpha);
    const Matrix error = qkv.slice({t, v_at, {1, heads.value_size}}) - matmul(k.row, decayed);
    const Matrix state = decayed + transposed(k.row) * error * beta;
    out.paste(t, head * heads.value_size, matmul(q.row, state) * scale);

    const Matrix pull = out_gradient.slice({t, head * heads.value_size, error.shape()}) * scale;
    const Matrix gradient =
        run_from(head, t + 1, end, state, end_gradient) + transposed(q.row) * pull;
    const Matrix v_gradient = matmul(k.row, gradient) * beta;
    const Matrix decayed_gradient = gradient - transposed(k.row) * v_gradient;
    Matrix& qkv_gradient = qkv_gradients[head % heads.group()];
    qkv_gradient.paste(t, q_at, q.backward(transposed(row_sums(state * pull))));
    qkv_gradient.paste(
        t, k_at, k.backward(transposed(row_sums(gradient * error * beta - decayed * v_gradient))));
    qkv_gradient.paste(t, v_at, v_gradient);
    const Matrix log_alpha_gradient = column_sums(row_sums(decayed_gradient * decayed));
    const Matrix a_gradient = log_alpha_gradient * (-rate * odds / (1 + odds));
    gates_gradient.paste(t, 2 * head, row_sums(v_gradient * error) * (1 - beta));
    gates_gradient.paste(t, 2 * head + 1, a_gradient);
    decay_terms.paste(t, head, log_alpha_gradient * log_alpha);
    decay_terms.paste(t, heads.values + head, a_gradient);
    return decayed_gradient * std::exp(log_alpha);
  }
};

class DeltaRuleTest : public KernelTest {
 protected:
  DeltaInputs draw(const DeltaHeads& heads, const std::vector<int64_t>& offsets, double log_rate) {
    const int64_t tokens = offsets.back();
    return {heads,
            offsets,
            random({tokens, heads.qkv_width()}),
            random({tokens, 2 * heads.values}),
            random({1, heads.values}, 0.3, log_rate),
            random({1, heads.values}, 0.3),
            random(heads.state_shape()),
            random({tokens, heads.value_width()}),
            random(heads.state_shape())};
  }

  DeltaRuleOperands operands_of(const DeltaInputs& in, bool has_states) {
    return {in.heads,
            {indices(in.offsets), std::make_shared<const std::vector<int64_t>>(in.offsets)},
            input(in.qkv),
            input(in.gates),
            input(in.log_rates),
            input(in.step_biases),
            has_states ? input(in.initial_state, kFloats) : Tensor()};
  }

  void check(DeltaInputs in, bool has_states) {
    const Shape state = in.heads.state_shape();
    if (!has_states) in.initial_state = in.final_state_gradient = Matrix(state, 0.0);
    const DeltaReference expected(in);
    const DeltaRule forward{operands_of(in, has_states), output(in.out_gradient.shape()),
                            has_states ? output(state, kFloats) : Tensor()};
    run(forward);
    EXPECT_TRUE(holds(forward.out, within_rule_error(expected.out)));
    if (has_states) {
      EXPECT_TRUE(holds(forward.final_state, within_rule_error(expected.final_state)));
    }

    const DeltaRuleBackward backward{
        operands_of(in, has_states),
        input(in.out_gradient),
        has_states ? input(in.final_state_gradient, kFloats) : Tensor(),
        output(in.heads.chunk_states_shape(in.qkv.rows()), kFloats),
        output(in.qkv.shape()),
        output(in.gates.shape()),
        output(in.gates.shape(), kFloats),
        has_states ? output(state, kFloats) : Tensor()};
    run(backward);
    Matrix qkv_gradient = 0;
    for (const Matrix& term : expected.qkv_gradients)
      qkv_gradient = perhaps_rounded(qkv_gradient, type()) + within_rule_error(term);
    EXPECT_TRUE(holds(backward.qkv_gradient, qkv_gradient));
    EXPECT_TRUE(holds(backward.gates_gradient, within_rule_error(expected.gates_gradient)));
    EXPECT_TRUE(holds(backward.decay_terms, within_rule_error(expected.decay_terms)));
    if (has_states) {
      EXPECT_TRUE(holds(backward.initial_state_gradient,
                        within_rule_error(expected.initial_state_gradient)));
    }
  }
};

TEST_P(DeltaRuleTest, TakesSegmentsOnBothSidesOfAChunk) {
  check(draw({2, 4, 5, 3}, {0, 1, 64, 128, 193, 323}, -3), false);
}

TEST_P(DeltaRuleTest, CarriesAStateInAndOut) {
  check(draw({1, 3, 6, 7}, {0, 70}, -4), true);
  check(draw({2, 2, 3, 4}, {0, 3, 5, 9}, -1), true);
  check(draw({1, 1, 8, 8}, {0, 1}, -1), true);
}

TEST_P(DeltaRuleTest, TakesHeadsWiderThanAChunk) {
  for_each_alignment([&] { check(draw({1, 1, 67, 72}, {0, 9}, -2), true); });
}

// The decay's gradient is then far smaller than the terms of the usual formula for it.
TEST_P(DeltaRuleTest, StaysAccurateWhenTheStateIsAllButForgotten) {
  DeltaInputs in = draw({1, 2, 4, 4}, {0, 67}, 2);
  in.gates = random(in.gates.shape(), 0.1, 1);
  check(in, false);
}

RUN_IN_ALL_TYPES(DeltaRuleTest);

}  // namespace
}  // namespace megalith
