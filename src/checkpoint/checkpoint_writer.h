// Writes a checkpoint into an empty folder: the tensor files, then the indices of its parts, and
// then the manifest.
#pragma once

#include <stop_token>

#include "checkpoint/stages.h"
#include "checkpoint/tensor_files.h"

namespace megalith {

class CheckpointWriter {
 public:
  /// Keeps references to `world`, `memory` and `contents`.
  CheckpointWriter(World& world, TensorMemory& memory, Path folder,
                   const CheckpointContents& contents, std::stop_token stop = {});

  /// They write and sync all but the manifest, and refer to this object.
  Stages stages();

  /// On rank 0, after the stages. It fails unless the boxes cover each tensor exactly once.
  void write_manifest() const;

 private:
  // The steps of the stages, in order. Those that return whether a stage is needed are collective.
  bool arrange();
  void write_tensors();
  bool collect_ranges();
  bool collect_indices();
  void write_part_files() const;

  bool has_parts() const { return places_.size() > 1; }
  HolderContents index_part(const PartPlace& place);

  World& world_;
  Path folder_;
  const CheckpointContents& contents_;
  std::stop_token stop_;
  TensorFiles tensors_;
  Path tensor_folder_;
  std::vector<PartPlace> places_;
  std::vector<std::string> below_;  // What the folder that this rank indexes next holds.
  SmallFiles part_files_;           // Relative to the checkpoint.
};

}  // namespace megalith
