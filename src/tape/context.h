// The context of a pass over some layers: its device, ranks, tape and settings. None of it is
// global, so a process may hold several. Ops refer to it until their backward pass is over.
#pragma once

#include <exception>
#include <map>
#include <string>

#include "comm/mesh.h"
#include "params/unit.h"
#include "tape/tape.h"

namespace megalith {

/// For each row that a head has seen: its int64 label, and its fp32 loss.
struct TokenLosses {
  Tensor labels;
  Tensor losses;
};

/// Where one named loss is accumulated during a step.
struct LossTerm {
  Tensor sum;     ///< The total of a SumAll. Over all ranks, every contribution is added once.
  Tensor weight;  ///< fp32 [1, 1], in training: the gradient is that of weight * sum.
  TokenLosses* tokens = nullptr;  ///< Optional output, on the rank that adds to `sum`.

  explicit operator bool() const { return static_cast<bool>(sum); }
};

/// The losses that the caller wants from a pass. A model skips those that are not listed.
struct Losses {
  std::map<std::string, LossTerm, std::less<>> terms;
  /// Optional fp64 [1, the experts of all layers]: counts the tokens routed to each.
  Tensor expert_loads;
  /// Optional fp32 [1, the heads of all layers]: raised to the largest attention logit of each.
  Tensor largest_logits;
};

struct TargetScores;
struct TeacherHead;

struct PassSettings {
  Purpose purpose = Purpose::kInference;
  /// Megatron's sequence parallelism: between the blocks' GEMMs, each tensor-parallel rank holds
  /// only its part of the tokens.
  bool sequence_parallel = false;
  /// Selective recomputation: attention's output is not kept for the backward pass.
  bool recomputes_attention = false;
  /// The blocks' linear layers run their GEMMs in FP8.
  bool fp8 = false;
  /// Null when generating, where the model returns logits instead, and when scoring tasks.
  const Losses* losses = nullptr;
  /// The number of token chunks that tensor parallelism overlaps (ops/parallel/token_chunks.h).
  /// With 0, the size of the batch decides.
  int64_t overlap_chunks = 1;
  /// Without losses: the model adds to these (ops/loss/target_scores.h) and returns no logits.
  TargetScores* scores = nullptr;
  /// In distillation, the teacher's head fills in the first, and the student's reads the second.
  TeacherHead* as_teacher = nullptr;
  const TeacherHead* teacher = nullptr;
};

struct Context : PassSettings {
  Context(Device& on, Mesh& ranks, const PassSettings& settings)
      : PassSettings(settings), device(on), mesh(ranks), tape(is_training()) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() {
    if (std::uncaught_exceptions() > 0) device.drop_postponed();
  }

  /// Whether dropout is on and gradients are wanted.
  bool is_training() const { return purpose == Purpose::kTraining; }

  /// Also true when scoring tasks. Neither has losses, and in neither do experts drop tokens.
  bool is_generating() const { return losses == nullptr; }

  /// An empty term if this loss is not wanted.
  LossTerm loss(std::string_view name) const {
    if (is_generating()) return {};
    const auto found = losses->terms.find(name);
    return found != losses->terms.end() ? found->second : LossTerm();
  }

  Device& device;
  Mesh& mesh;
  Tape tape;
};

}  // namespace megalith
