// The gated delta rule in its chunked form, written once for all devices.
//
// Let S be the state before a chunk, D[i][j] the product of the alphas of its tokens j + 1 to i (0
// if j > i), and g[i] the product of those up to i. Token i adds k[i]ᵀ · u[i] to the state, where
//
//   U   = beta * (V - g * K · S) + M · U,  with M = -beta * D * (K · Kᵀ) below the diagonal
//   out = g * Q · S + (D * (Q · Kᵀ)) · U
//   S'  = g[last] * S + (D[last] * K)ᵀ · U
//
// A task takes one head through the chunks of one segment, in fp32 scratch memory. It is run by a
// Team, which is a thread of a CPU or a block of a GPU. Each of these is complete on return:
//
//   for_each(count, body), for_each(view, body)   body(i), or body(i, j), in any order
//   multiply(out, a, b, write)                    out = a · b; only `a` may be a transposed view
//   transpose(out, x)
//   dot_rows(out, a, b, write)                    out[i] = a[i] · b[i]
//   load(view, operand, row, column)              from a box of a Team::Operand, of any type
//   store(view, operand, row, column, write)
//
// All but the first may read and write the padding of a view's rows.
#pragma once

#include <cmath>

#include "base/integers.h"
#include "kernels/delta_rule.h"

#ifdef __CUDACC__
#define MEGALITH_IN_TEAM __device__
#else
#define MEGALITH_IN_TEAM
#endif

namespace megalith::delta_chunks {

/// A matrix in scratch memory.
struct View {
  float* data;
  int rows;
  int columns;
  int64_t row_step;
  int64_t column_step;

  /// The view must not be transposed.
  MEGALITH_HOST_DEVICE float& operator()(int i, int j = 0) const { return data[i * row_step + j]; }

  MEGALITH_HOST_DEVICE View transposed() const {
    return {data, columns, rows, column_step, row_step};
  }

  MEGALITH_HOST_DEVICE View row_range(int first, int count) const {
    return {&(*this)(first), count, columns, row_step, column_step};
  }

  MEGALITH_HOST_DEVICE View row_part(int i, int first, int count) const {
    return {data + i * row_step + first * column_step, 1, count, row_step, column_step};
  }
};

/// The matrices of one chunk. The first two are in the same place for every chunk.
struct Scratch {
  /// Rows are padded to a multiple of this, the widest panel of a CPU's GEMM.
  static constexpr int kAlignment = 32;

  /// With a null `first`, it only computes its size.
  MEGALITH_HOST_DEVICE Scratch(float* first, const DeltaHeads& heads, int count)
      : start(first),
        tokens(count),
        key_size(static_cast<int>(heads.key_size)),
        value_size(static_cast<int>(heads.value_size)) {}

  MEGALITH_HOST_DEVICE View take(int rows, int columns) {
    const int64_t stride = round_up(columns, kAlignment);
    float* data = start != nullptr ? start + size : nullptr;
    size += rows * stride;
    return {data, rows, columns, stride, 1};
  }

  MEGALITH_HOST_DEVICE float* vector(int count) { return take(1, count).data; }

  float* start;
  int tokens;
  int key_size;
  int value_size;
  int64_t size = 0;

  View state = take(key_size, value_size);
  View state_gradient = take(key_size, value_size);

  View q = take(tokens, key_size);
  View k = take(tokens, key_size);
  View k_transposed = take(key_size, tokens);
  View u = take(tokens, value_size);
  View out = take(tokens, value_size);  ///< Or its gradient.
  View by_key = take(tokens, key_size);
  View decay = take(tokens, tokens);   ///< D
  View mixing = take(tokens, tokens);  ///< M
  View scores = take(tokens, tokens);  ///< D * (Q · Kᵀ)
  View gates = take(tokens, 2);
  View log_rate = take(1, 1);
  View step_bias = take(1, 1);
  float* q_factor = vector(tokens);  ///< The factors that normalised the rows of q.
  float* k_factor = vector(tokens);
  float* beta = vector(tokens);
  float* log_alpha = vector(tokens);
  float* alpha = vector(tokens);
  float* from_start = vector(tokens);  ///< g

  // Only for the backward pass.
  View q_gradient = take(tokens, key_size);
  View k_gradient = take(tokens, key_size);
  View u_gradient = take(tokens, value_size);
  View u_transposed = take(value_size, tokens);
  View state_transposed = take(value_size, key_size);
  View mixing_gradient = take(tokens, tokens);
  View scores_gradient = take(tokens, tokens);
  View decay_terms = take(tokens, 1);
  float* beta_terms = vector(tokens);
  float* read_terms = vector(tokens);
  float* write_terms = vector(tokens);
  float* kept_terms = vector(key_size);
};

inline int64_t scratch_floats(const DeltaHeads& heads) {
  return Scratch(nullptr, heads, kDeltaChunk).size;
}

/// Each block has scratch memory of its own, and takes tasks in turn.
inline int64_t gpu_blocks(int64_t tasks) { return tasks < 256 ? tasks : 256; }

/// The operands of either pass, as a team addresses them.
template <class Operand>
struct Call {
  explicit Call(const DeltaRule& pass) : Call(pass.operands, pass.out, pass.final_state, {}) {}

  explicit Call(const DeltaRuleBackward& pass)
      : Call(pass.operands, pass.out_gradient, pass.final_state_gradient, pass) {}

  Call(const DeltaRuleOperands& operands, const Tensor& result, const Tensor& end_state,
       const DeltaRuleBackward& backward)
      : heads(operands.heads),
        offsets(operands.segments.offsets.data<int64_t>()),
        segments(operands.segments.count()),
        qkv(operands.qkv),
        gates(operands.gates),
        log_rates(operands.log_rates),
        step_biases(operands.step_biases),
        initial_state(operands.initial_state),
        out(result),
        final_state(end_state),
        chunk_states(backward.chunk_states),
        qkv_gradient(backward.qkv_gradient),
        gates_gradient(backward.gates_gradient),
        decay_terms(backward.decay_terms),
        initial_state_gradient(backward.initial_state_gradient) {}

  DeltaHeads heads;
  const int64_t* offsets;
  int64_t segments;
  Operand qkv, gates, log_rates, step_biases, initial_state;
  Operand out, final_state;  ///< Or their gradients.
  Operand chunk_states, qkv_gradient, gates_gradient, decay_terms, initial_state_gradient;
};

/// The tokens of one value head from `first` on, up to a chunk's length or the `end`.
template <class Team>
class Chunk : Scratch {
 public:
  using Operands = Call<typename Team::Operand>;

  /// Finds U from the state.
  MEGALITH_IN_TEAM Chunk(const Operands& call, float* scratch, int64_t head, int64_t first,
                         int64_t end)
      : Scratch(scratch, call.heads,
                end - first < kDeltaChunk ? static_cast<int>(end - first) : kDeltaChunk),
        call_(call),
        head_(head),
        first_(first),
        q_column_(head / call.heads.group() * call.heads.group_width()),
        k_column_(q_column_ + key_size),
        v_column_(k_column_ + key_size + head % call.heads.group() * value_size) {
    load_gates();
    load_normalised(k, k_factor, k_column_);
    Team::transpose(k_transposed, k);
    Team::multiply(mixing, k, k_transposed);
    Team::for_each(mixing,
                   [&](int i, int j) { mixing(i, j) *= j < i ? -beta[i] * decay(i, j) : 0; });
    Team::load(u, call_.qkv, first_, v_column_);
    Team::multiply(out, k, state);
    Team::for_each(
        u, [&](int i, int j) { u(i, j) = beta[i] * (u(i, j) - from_start[i] * out(i, j)); });
    for (int i = 1; i < tokens; ++i)
      Team::multiply(u.row_range(i, 1), mixing.row_part(i, 0, i), u.row_range(0, i), Write::kAdd);
  }

  MEGALITH_IN_TEAM void store_out() const {
    find_scores();
    Team::multiply(out, q, state);
    scale_rows(out, out, from_start);
    Team::multiply(out, scores, u, Write::kAdd);
    scale(out, query_scale());
    Team::store(out, call_.out, first_, head_ * value_size);
  }

  /// Takes the state to the end of the chunk.
  MEGALITH_IN_TEAM void advance() const {
    scale_rows(by_key, k, to_end());
    scale(state, from_start[tokens - 1]);
    Team::multiply(state, by_key.transposed(), u, Write::kAdd);
  }

  /// Stores the tokens' gradients, and takes the state's gradient to the start of the chunk.
  MEGALITH_IN_TEAM void backward() const {
    find_scores();
    Team::load(out, call_.out, first_, head_ * value_size);
    scale(out, query_scale());
    backward_through_u();
    backward_through_state();
    Team::multiply(q_gradient, scores_gradient, k, Write::kAdd);
    Team::multiply(k_gradient, scores_gradient.transposed(), q, Write::kAdd);
    Team::multiply(k_gradient, mixing_gradient, k, Write::kAdd);
    Team::multiply(k_gradient, mixing_gradient.transposed(), k, Write::kAdd);
    store_gates_gradient();
    store_normalised_gradient(q_gradient, q, q_factor, q_column_);
    store_normalised_gradient(k_gradient, k, k_factor, k_column_);
  }

 private:
  MEGALITH_IN_TEAM static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

  MEGALITH_IN_TEAM static void scale(const View& x, float factor) {
    Team::for_each(x, [&](int i, int j) { x(i, j) *= factor; });
  }

  MEGALITH_IN_TEAM static void scale_rows(const View& to, const View& x, const float* factors) {
    Team::for_each(x, [&](int i, int j) { to(i, j) = factors[i] * x(i, j); });
  }

  MEGALITH_IN_TEAM float query_scale() const { return 1 / sqrtf(static_cast<float>(key_size)); }
  MEGALITH_IN_TEAM const float* to_end() const { return &decay(tokens - 1); }

  /// D is made of running products. Differences of summed logarithms would lose the digits of a
  /// weak decay that follows a strong one.
  MEGALITH_IN_TEAM void load_gates() const {
    Team::load(gates, call_.gates, first_, 2 * head_);
    Team::load(log_rate, call_.log_rates, 0, head_);
    Team::load(step_bias, call_.step_biases, 0, head_);
    Team::for_each(tokens, [&](int i) {
      const float step = gates(i, 1) + step_bias(0);
      beta[i] = sigmoid(gates(i, 0));
      log_alpha[i] = -expf(log_rate(0)) * (fmaxf(step, 0) + log1pf(expf(-fabsf(step))));
      alpha[i] = expf(log_alpha[i]);
    });
    Team::for_each(tokens, [&](int j) {
      float product = 1;
      for (int i = 0; i < tokens; ++i) {
        if (i > j) product *= alpha[i];
        decay(i, j) = i < j ? 0 : product;
      }
    });
    Team::for_each(tokens, [&](int i) { from_start[i] = alpha[0] * decay(i, 0); });
  }

  MEGALITH_IN_TEAM void load_normalised(const View& x, float* factors, int64_t column) const {
    Team::load(x, call_.qkv, first_, column);
    Team::dot_rows(factors, x, x);
    Team::for_each(tokens, [&](int i) { factors[i] = 1 / sqrtf(factors[i] + 1e-6F); });
    scale_rows(x, x, factors);
  }

  MEGALITH_IN_TEAM void find_scores() const {
    load_normalised(q, q_factor, q_column_);
    Team::multiply(scores, q, k_transposed);
    Team::for_each(scores, [&](int i, int j) { scores(i, j) *= decay(i, j); });
  }

  /// Leaves the gradients of V, Q · Kᵀ and K · Kᵀ, and in `scores` that of log D.
  MEGALITH_IN_TEAM void backward_through_u() const {
    Team::multiply(u_gradient, k, state_gradient);
    scale_rows(u_gradient, u_gradient, to_end());
    Team::multiply(u_gradient, scores.transposed(), out, Write::kAdd);
    for (int later = tokens - 1; later > 0; --later) {
      Team::multiply(u_gradient.row_range(later - 1, 1),
                     mixing.transposed().row_part(later - 1, later, tokens - later),
                     u_gradient.row_range(later, tokens - later), Write::kAdd);
    }
    Team::dot_rows(beta_terms, u_gradient, u);
    Team::transpose(u_transposed, u);
    Team::multiply(scores_gradient, out, u_transposed);
    Team::multiply(mixing_gradient, u_gradient, u_transposed);
    Team::for_each(scores, [&](int i, int j) {
      scores(i, j) = scores_gradient(i, j) * scores(i, j) + mixing_gradient(i, j) * mixing(i, j);
      scores_gradient(i, j) *= decay(i, j);
      mixing_gradient(i, j) *= j < i ? -beta[i] * decay(i, j) : 0;
    });
    scale_rows(u_gradient, u_gradient, beta);
    Team::store(u_gradient, call_.qkv_gradient, first_, v_column_);
  }

  /// Starts the gradients of Q and K. Leaves the gradient of log g in `read_terms`, and that of
  /// log D[last] in `write_terms`. The sum of `kept_terms` is the gradient of g[last] through S'.
  MEGALITH_IN_TEAM void backward_through_state() const {
    Team::for_each(out, [&](int i, int j) {  // Now the gradients of Q · S and K · S.
      out(i, j) *= from_start[i];
      u_gradient(i, j) *= -from_start[i];
    });
    Team::transpose(state_transposed, state);
    Team::multiply(q_gradient, out, state_transposed);
    Team::multiply(k_gradient, u_gradient, state_transposed);
    Team::dot_rows(read_terms, q, q_gradient);
    Team::dot_rows(read_terms, k, k_gradient, Write::kAdd);

    Team::transpose(state_transposed, state_gradient);
    Team::multiply(by_key, u, state_transposed);
    scale_rows(by_key, by_key, to_end());
    Team::dot_rows(write_terms, k, by_key);
    Team::for_each(by_key, [&](int i, int j) { k_gradient(i, j) += by_key(i, j); });

    Team::dot_rows(kept_terms, state, state_gradient);
    scale(state_gradient, from_start[tokens - 1]);
    Team::multiply(state_gradient, q.transposed(), out, Write::kAdd);
    Team::multiply(state_gradient, k.transposed(), u_gradient, Write::kAdd);
  }

  /// A token's log alpha is a term of several entries of log D and log g, so its gradient is the
  /// sum of theirs. Nothing is subtracted, so it stays accurate however strong the decay is.
  MEGALITH_IN_TEAM void store_gates_gradient() const {
    Team::for_each(tokens, [&](int i) {  // scores(i, m) becomes row i's share of token m's.
      float sum = read_terms[i];
      for (int m = 0; m <= i; ++m) {
        const float term = scores(i, m);
        scores(i, m) = sum;
        sum += term;
      }
    });
    Team::for_each(1, [&](int) {
      for (int i = 1; i < key_size; ++i) kept_terms[0] += kept_terms[i];
    });
    Team::for_each(tokens, [&](int m) {
      float sum = from_start[tokens - 1] * kept_terms[0];
      for (int i = 0; i < tokens; ++i) sum += i < m ? write_terms[i] : scores(i, m);
      decay_terms(m) = sum * log_alpha[m];
      gates(m, 0) = beta_terms[m] * sigmoid(-gates(m, 0));
      gates(m, 1) = -sum * expf(log_rate(0)) * sigmoid(gates(m, 1) + step_bias(0));
    });
    Team::store(gates, call_.gates_gradient, first_, 2 * head_);
    Team::store(decay_terms, call_.decay_terms, first_, head_);
    Team::for_each(tokens, [&](int m) { decay_terms(m) = gates(m, 1); });
    Team::store(decay_terms, call_.decay_terms, first_, call_.heads.values + head_);
  }

  MEGALITH_IN_TEAM void store_normalised_gradient(const View& gradient, const View& x,
                                                  const float* factors, int64_t column) const {
    Team::dot_rows(read_terms, x, gradient);
    Team::for_each(x, [&](int i, int j) {
      gradient(i, j) = factors[i] * (gradient(i, j) - read_terms[i] * x(i, j));
    });
    Team::store(gradient, call_.qkv_gradient, first_, column,
                head_ % call_.heads.group() == 0 ? Write::kOverwrite : Write::kAdd);
  }

  const Operands& call_;
  int64_t head_;
  int64_t first_;
  int64_t q_column_;
  int64_t k_column_;
  int64_t v_column_;
};

/// Loads a head's state if `applies` and the operand is present, and otherwise zeros.
template <class Team>
MEGALITH_IN_TEAM void load_state(const View& state, const typename Team::Operand& from,
                                 int64_t head, bool applies) {
  if (applies && from) return Team::load(state, from, head * state.rows, 0);
  Team::for_each(state, [&](int i, int j) { state(i, j) = 0; });
}

/// There is a task for each segment and value head.
template <class Team>
MEGALITH_IN_TEAM void forward(const Call<typename Team::Operand>& call, int64_t task,
                              float* scratch) {
  const int64_t segment = task / call.heads.values;
  const int64_t head = task % call.heads.values;
  const int64_t end = call.offsets[segment + 1];
  const bool stores_state = segment + 1 == call.segments && call.final_state;
  const View state = Scratch(scratch, call.heads, 1).state;
  load_state<Team>(state, call.initial_state, head, segment == 0);
  for (int64_t first = call.offsets[segment]; first < end; first += kDeltaChunk) {
    const Chunk<Team> chunk(call, scratch, head, first, end);
    chunk.store_out();
    if (stores_state || first + kDeltaChunk < end) chunk.advance();
  }
  if (stores_state) Team::store(state, call.final_state, head * state.rows, 0);
}

/// There is a task for each segment and key head, which takes its value heads in turn.
template <class Team>
MEGALITH_IN_TEAM void backward(const Call<typename Team::Operand>& call, int64_t task,
                               float* scratch) {
  const DeltaHeads& heads = call.heads;
  const int64_t segment = task / heads.keys;
  const int64_t key_head = task % heads.keys;
  const int64_t start = call.offsets[segment];
  const int64_t end = call.offsets[segment + 1];
  const View state = Scratch(scratch, heads, 1).state;
  const View gradient = Scratch(scratch, heads, 1).state_gradient;
  // Only chunks that follow a whole one are stored, so no two of any segments get the same row.
  const auto stored_row = [&](int64_t first) {
    return (first / kDeltaChunk * heads.keys + key_head) * heads.key_size;
  };
  for (int64_t head = key_head * heads.group(); head < (key_head + 1) * heads.group(); ++head) {
    load_state<Team>(state, call.initial_state, head, segment == 0);
    int64_t first = start;
    for (; first + kDeltaChunk < end; first += kDeltaChunk) {
      Chunk<Team>(call, scratch, head, first, end).advance();
      Team::store(state, call.chunk_states, stored_row(first + kDeltaChunk), 0);
    }
    load_state<Team>(gradient, call.final_state, head, segment + 1 == call.segments);
    for (; first >= start; first -= kDeltaChunk) {
      if (first > start) Team::load(state, call.chunk_states, stored_row(first), 0);
      if (first == start) load_state<Team>(state, call.initial_state, head, segment == 0);
      Chunk<Team>(call, scratch, head, first, end).backward();
    }
    if (segment == 0 && call.initial_state)
      Team::store(gradient, call.initial_state_gradient, head * heads.key_size, 0);
  }
}

}  // namespace megalith::delta_chunks
