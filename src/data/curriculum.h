// DeepSpeed's sequence-length curriculum: early iterations train on shorter sequences. The length
// is a pure function of the iteration, and the samples are the same as without a curriculum.
#pragma once

#include <cstdint>
#include <vector>

namespace megalith {

struct HostBatch;

struct Curriculum {
  enum class Method {
    kTruncate,  ///< Drops the end of each sample.
    kReshape,   ///< Cuts each sample into several sequences, of which the last may be shorter.
  };

  Method method = Method::kTruncate;
  int64_t seq_length = 0;  ///< Of a whole sample. No length is above it.

  // DeepSpeed's fixed_root schedule, which with a degree of 1 is fixed_linear.
  int64_t shortest = 0;
  int64_t longest = 0;
  int64_t iterations = 1;
  int64_t multiple = 1;
  double root_degree = 1;

  // Its fixed_discrete schedule applies if there are `lengths`. The last has no last iteration.
  std::vector<int64_t> lengths;
  std::vector<int64_t> last_iterations;

  /// Iterations are numbered from 1.
  int64_t length_at(int64_t iteration) const;

  /// The tokens of each sample that the model sees.
  int64_t tokens_at(int64_t iteration) const {
    return method == Method::kTruncate ? length_at(iteration) : seq_length;
  }

  /// How many iterations after the first `done` it takes until their tokens_at() sum to `tokens`.
  int64_t iterations_for(int64_t tokens, int64_t done) const;

  /// Shortens the sequences of a micro-batch that has no encoder's tokens.
  void apply(int64_t iteration, HostBatch& batch) const;
};

}  // namespace megalith
