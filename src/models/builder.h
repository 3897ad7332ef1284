// Declares the parts of a layer in a unit, under a common prefix, and decides which of each
// parameter this rank holds along the tensor axis. Matrices decay; vectors do not.
#pragma once

#include <string>
#include <string_view>

#include "ops/attention.h"
#include "ops/linear.h"
#include "ops/mlp.h"
#include "ops/norm.h"
#include "params/unit.h"

namespace megalith {

/// What a model is built for, beside its architecture.
struct ModelSetup {
  int64_t longest = 0;  ///< It takes positions below this.
  uint64_t seed = 0;    ///< Of its dropout masks.
  Share tensor;
  bool shards_tokens = false;  ///< As in PassSettings.
  Share experts;
};

/// How the linear layers of a block start, and whether they have biases.
struct LinearStyle {
  double deviation = 0;
  double stream_deviation = 0;  ///< Of those that write to the residual stream.
  bool has_biases = true;
};

class Builder {
 public:
  Builder(Unit& unit, std::string prefix, const ModelSetup& setup);

  Unit* unit() const { return &unit_; }
  const std::string& prefix() const { return prefix_; }
  const ModelSetup& setup() const { return setup_; }

  Parameter* matrix(std::string_view name, Placement placement, double deviation) const;
  Parameter* table(std::string_view name, Placement placement, double deviation) const;
  Parameter* vector(std::string_view name, Placement placement, float value) const;

  /// Whole on every rank, each of which gets all of the gradient.
  Placement replicated(Shape shape) const {
    return Placement::whole(shape, setup_.tensor.index > 0);
  }

  /// Whole on every rank, each of which gets only its own term of the gradient.
  Placement summed(Shape shape) const;

  /// One or the other, for a parameter that works on the stream, of which a rank may see a part.
  Placement on_stream(Shape shape) const;

  /// Split by rows, each rank's padded to a multiple.
  Placement split_rows(Shape shape, int64_t multiple = 1) const;

  Normalization norm(std::string_view name, const Placement& placement, NormKind kind,
                     double epsilon) const;
  DropoutSite dropout(std::string_view name, double probability) const;

  /// For dense(), with a bias.
  Linear dense(const std::string& name, Shape shape, double deviation) const;

  /// From the stream to this rank's heads, and from them back to it.
  Linear to_heads(const std::string& name, int64_t hidden, const Heads& heads,
                  Projection projection, const LinearStyle& style) const;
  Linear from_heads(const std::string& name, int64_t hidden, const Heads& heads,
                    const LinearStyle& style) const;

  Mlp mlp(int64_t hidden, int64_t width, Activation activation, const LinearStyle& style) const;

 private:
  ParameterSpec matrix_spec(std::string_view name, Placement placement, double deviation) const;
  Linear from_stream(const std::string& name, Shape shape, const std::vector<Band>& outputs,
                     const Extent& partial, const LinearStyle& style) const;
  Linear into_stream(const std::string& name, Shape shape, const Extent& inputs,
                     const LinearStyle& style) const;

  Unit& unit_;
  std::string prefix_;
  ModelSetup setup_;
};

}  // namespace megalith
