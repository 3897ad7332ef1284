// What a run reports about each layer, and about a step that went wrong.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace megalith {

/// L2 norms over all ranks. A layer lacks those that do not apply to it, as a frozen one does a
/// gradient.
struct LayerNorms {
  enum Kind {
    kActivation,  ///< The root mean square of its output, over the global batch.
    kGradient,    ///< Without the loss scale, and before clipping.
    kWeight,      ///< After the update.
    kUpdate,      ///< Of the change in the weights.
    kKinds,
  };
  static constexpr std::array<const char*, kKinds> kKeys = {"activation_rms", "grad_norm",
                                                            "weight_norm", "update_norm"};

  std::string name;
  std::array<std::optional<double>, kKinds> values;
};

struct LayerNormsRecord {
  int64_t iteration = 0;
  std::vector<LayerNorms> layers;  ///< In the order of the forward pass.
};

struct SampleLoss {
  int64_t sample = 0;  ///< Counted from the start of the run.
  double loss = 0;     ///< The mean over its targets.
};

struct LayerFault {
  std::string layer;
  std::string finding;  ///< "its output is not finite"
};

struct DiagnosisRecord {
  LayerNormsRecord norms;
  std::string problem;  ///< "the gradient is not finite"
  LayerFault fault;
  std::vector<SampleLoss> samples;  ///< The few with the highest loss, from the highest.
  int64_t non_finite_samples = 0;   ///< In the whole batch.
  std::string command;              ///< A shell command that prints `samples`.
};

}  // namespace megalith
