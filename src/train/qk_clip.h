// QK-clip, which with Muon makes Kimi K2's MuonClip. After an update, it scales down the query and
// key weights of each head whose attention logits exceeded a threshold in that update's batch.
//
// Heads that share their keys share one factor, as in Megatron-LM. All ranks call it together.
#pragma once

#include <span>

#include "nn/model.h"
#include "optim/optimizer_settings.h"
#include "zero/weights.h"

namespace megalith {

class QkClip {
 public:
  /// Keeps a reference to the model, and refuses one whose logits it could not change.
  QkClip(Device& device, Mesh& mesh, const Model& model, const QkClipSettings& settings);

  /// Clears and returns the tensor for Losses::largest_logits.
  Tensor start();

  /// After the passes: the largest logit of each head on any rank, or 0 if that is more. Waits for
  /// the device.
  std::vector<float> read();

  /// After the update, with the result of read().
  void clip(std::span<const float> largest, Weights& weights) const;

 private:
  Device& device_;
  Mesh& mesh_;
  const Model& model_;
  QkClipSettings settings_;
  Tensor largest_;
};

}  // namespace megalith
