// Checks an op's gradients and its contract with the tape, in fp32 on the CPU. A test is a function
// that asks for its operands by name and calls the op. The harness runs it many times:
//
//   const OpResult result = check_op([](OpRun& run) -> Values {
//     return {scale(run.context, run.stream("x"), 3)};
//   });
//   EXPECT_TRUE(is_close(result.out(), ...result["x"]...));
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>

#include "ops/batch.h"
#include "ops/core/mlp.h"
#include "reference.h"

namespace megalith {

inline constexpr int64_t kTokens = 8;
inline constexpr int64_t kSourceTokens = 6;
inline constexpr int64_t kHidden = 4;
inline constexpr int64_t kVocabulary = 11;
inline constexpr float kLossWeight = 0.5;

/// Samples of 5 and 3 tokens, some without a label, whose sources have 2 and 4.
HostBatch test_batch();

/// Values between -1 and 1 that depend on the name alone. None is near 0, where ReLU has no slope.
HostMatrix random_matrix(const std::string& name, Shape shape);

struct OpOptions {
  MeshShape mesh;  ///< With several ranks, every output must have the rows of the residual stream.
  bool sequence_parallel = false;
  int64_t overlap_chunks = 1;
  bool runs_backward = true;
  bool recomputes = false;
  bool defers = false;
  bool has_earlier_gradients = false;  ///< Every operand's gradient starts at 1.
  std::vector<std::string> frozen;
  std::map<std::string, HostMatrix> replaced;  ///< Operands that are not to be random.
};

/// Global tensors, put together from all ranks. The gradients are those of objective().
struct OpResult {
  std::map<std::string, HostMatrix> operands;
  std::map<std::string, HostMatrix> gradients;
  std::vector<std::string> parameters;
  std::vector<HostMatrix> outputs;
  double loss = 0;

  const HostMatrix& operator[](const std::string& name) const { return operands.at(name); }
  const HostMatrix& out() const { return outputs.at(0); }

  /// The outputs times random gradients, plus the weighted loss.
  double objective() const;

  /// x through the layers that OpRun made under this name.
  HostMatrix linear(const std::string& name, const HostMatrix& x) const;
  HostMatrix swiglu_mlp(const std::string& name, const HostMatrix& x) const;
};

class OpRun;
using Op = std::function<Values(OpRun&)>;

/// One rank's forward and backward pass. Asking for a name again gives the same operand.
class OpRun {
 public:
  OpRun(Device& device, World& world, const OpOptions& options);

  /// Ranks that hold the same elements each get a part of their gradient.
  Value input(const std::string& name, Shape shape);
  Parameter* parameter(const std::string& name, const Placement& placement);

  /// Tensor-parallel ranks that hold the same elements each get all of their gradient.
  Value stream(const std::string& name, int64_t columns = kHidden);
  Parameter* replicated(const std::string& name, Shape shape);

  // Each has `<name>.weight` and `<name>.bias`.
  LinearWeights whole_linear(const std::string& name, Shape shape);
  LinearWeights column_parallel(const std::string& name, Shape shape, int64_t branches = 1);
  LinearWeights row_parallel(const std::string& name, Shape shape);
  LinearWeights head(const std::string& name, Shape shape);

  MlpWeights swiglu_mlp(const std::string& name);

  /// Drops half of the residual stream.
  DropoutMask dropout_mask() const;

  /// Every named loss adds to this one.
  LossTerm loss() const { return losses_.terms.begin()->second; }

  /// For what an op refers to until its backward pass is over.
  template <class T>
  T& keep(T object) {
    const auto kept = std::make_shared<T>(std::move(object));
    kept_.push_back(kept);
    return *kept;
  }

  OpResult execute(const Op& op);

 private:
  struct Operand {
    Placement placement;
    int copies = 1;
    HostMatrix global;
    Tensor tensor;
    Slot slot;
    Parameter* parameter = nullptr;
  };

  Operand& add_operand(const std::string& name, const Placement& placement, int copies);
  Value add_input(const std::string& name, const Placement& placement, int copies);
  Parameter* add_parameter(const std::string& name, const Placement& placement, int copies);
  Placement stream_placement(int64_t columns) const;
  int stream_copies() const { return options_.sequence_parallel ? 1 : mesh_.tensor.size(); }
  Tensor local_part(const HostMatrix& global, const Placement& placement);
  HostMatrix global_part(const Tensor& local, const Placement& placement, int copies);
  Tensor watch(const std::string& what, const Tensor& tensor);
  Tensor gradient_of_operand(const Operand& operand);

  Device& device_;
  const OpOptions& options_;
  Mesh mesh_;
  Losses losses_;
  Unit trained_;
  Unit frozen_;
  std::map<std::string, Operand> operands_;
  std::vector<std::tuple<std::string, Tensor, std::vector<float>>> watched_;
  std::vector<std::shared_ptr<void>> kept_;

 public:
  const HostBatch host = test_batch();
  const Batch batch;
  Context context;
};

/// Throws if the op modifies a tensor that it does not own.
OpResult run_op(const Op& op, const OpOptions& options = {});

/// Whether the outputs, the loss and all gradients agree.
testing::AssertionResult is_close(const OpResult& actual, const OpResult& expected,
                                  double tolerance = 1e-5);

/// Whether every gradient matches finite differences, and the op keeps the contract:
/// - it adds to gradients that are there already, and modifies no tensor that it shares;
/// - recomputing it changes no bit, and deferring the weights' gradients changes no result;
/// - a frozen parameter gets no gradient, and the others get the same as before.
testing::AssertionResult is_correct(const Op& op);

/// Whether two tensor-parallel ranks match one, with and without sequence parallelism, and give the
/// same bits in chunks of tokens.
testing::AssertionResult is_tensor_parallel(const Op& op);

/// Expects is_correct(), and returns the result for a check of the forward pass.
OpResult check_op(const Op& op);

}  // namespace megalith
