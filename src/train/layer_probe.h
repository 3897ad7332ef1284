// Measures each layer of a model during a step, between begin() and end(). It only reads what the
// step computes, and does nothing in other steps. Its sums stay on the device until read(), so a
// step that is measured has no further collectives or waits. They are exact, which
// --reproducible-sums needs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "monitor/layer_records.h"
#include "optim/optimizer.h"
#include "train/sample_losses.h"

namespace megalith {

class LayerProbe {
 public:
  /// Activations and gradients are always measured.
  struct Extras {
    bool weights = false;  ///< And their updates.
    bool samples = false;  ///< The host then waits for each micro-batch.
  };

  /// Keeps references to all arguments.
  LayerProbe(Mesh& mesh, Engine& engine, Optimizer& optimizer);

  /// Call it again to start over.
  void begin(Extras extras);
  void end(double loss_scale);

  /// Where the head writes the loss of each token; null unless samples are measured.
  TokenLosses* token_losses() { return extras_.samples ? &token_losses_ : nullptr; }

  /// For --reproducible-sums; null unless weights are measured.
  FixedPointGradients::TermObserver term_observer();

  /// Keeps the last measurement for read_kept(), in place of read().
  void keep() { std::swap(current_, kept_); }

  // All ranks call these together, and get the same result.
  std::vector<LayerNorms> read() const { return read(current_); }
  std::vector<LayerNorms> read_kept() const { return read(kept_); }

  const SampleLosses& sample_losses() const { return sample_losses_; }

 private:
  /// Exact sums of squares, and their numbers of terms, by kind and then by layer.
  struct Measurement {
    Tensor activations;
    Tensor parameters;  // Where the optimizer runs, which may be the host.
    Tensor terms;       // Of fixed-point gradients. It matters only whether they are finite.
    std::vector<double> counts;
    double loss_scale = 1;
  };

  Measurement allocate() const;
  void add(LayerNorms::Kind kind, int64_t layer, const Tensor& x, int64_t first = 0);
  void add_owned(LayerNorms::Kind kind, const Shard& shard, const Tensor& flat);
  void add_output(const LayerOutput& output);
  std::vector<LayerNorms> read(const Measurement& measurement) const;

  Mesh& mesh_;
  Engine& engine_;
  Optimizer& optimizer_;
  Device& device_;
  Device& update_device_;
  std::map<const Unit*, int64_t> layer_of_;  // A tied unit belongs to its first layer.
  std::vector<std::string> names_;
  Measurement current_;
  Measurement kept_;
  Extras extras_;
  TokenLosses token_losses_;
  SampleLosses sample_losses_;
};

}  // namespace megalith
