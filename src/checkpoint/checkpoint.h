// One checkpoint: a folder with manifest.json, safetensors files and the tokenizer's files. The
// manifest has the tensors' shapes and every checksum, and an index says which file holds which box
// of a tensor. With many hosts, the files and most of the index lie in parts (part_index.h).
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "checkpoint/lineage.h"
#include "checkpoint/read_errors.h"
#include "checkpoint/stored_part.h"
#include "checkpoint/tensor_source.h"
#include "comm/world.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {

inline constexpr const char* kManifestFile = "manifest.json";

/// The tensors are those that only this rank writes: a name may appear many times with different
/// boxes, or not at all. The other fields are taken from rank 0.
struct CheckpointContents {
  int64_t iteration = 0;
  const Json& model;                          ///< Its architecture, stored as it is.
  const Json& training;                       ///< Settings and counters, stored as they are.
  const TokenizerFiles* tokenizer = nullptr;  ///< Optional.
  std::span<const PlacedTensor> weights;
  std::span<const PlacedTensor> optimizer_state;  ///< May be empty.
  const Lineage* lineage = nullptr;               ///< Optional.
  /// Further weights and state, which are contiguous, lie in host memory, and never change.
  std::span<const PlacedTensor> host_weights;
  std::span<const PlacedTensor> host_optimizer_state;
};

/// Collective: all ranks write their boxes into an empty folder. SaveFolder makes this atomic. It
/// fails on all ranks if a weight is not finite, or if the boxes do not cover each tensor exactly
/// once.
void write_checkpoint(World& world, TensorMemory& memory, const Path& folder,
                      const CheckpointContents& contents);

/// The constructor verifies only the manifest. Other files are verified on first use, so a load
/// needs only the files that it reads. A missing, truncated or damaged file is refused by name. The
/// ranks of a `world` share the verification, and fail together.
class Checkpoint {
 public:
  explicit Checkpoint(Path folder);

  const Path& folder() const { return folder_; }
  int64_t iteration() const { return iteration_; }
  const Json& model() const;
  const Json& training() const;
  Lineage lineage() const;

  std::optional<TokenizerFiles> tokenizer() const;
  TensorSource weights(World& world) const;

  bool has_optimizer_state() const;
  TensorSource optimizer_state(World& world) const;

  /// Without its checksum; docs/reference/checkpoints.md describes it.
  const Json& manifest() const { return *manifest_; }

  /// Reads every file, and gives an error message for each that is missing or damaged.
  std::vector<std::string> find_damage() const;

  /// Verifies this rank's share of the files that a run needs, without communication. Once all
  /// ranks have passed, loading does not verify those files again.
  void verify_share(Share share, bool with_optimizer_state);

  /// For a reader that wants only a few tensors: opening them then checks only the files' sizes.
  void skip_checksums() { skips_checksums_ = true; }

  /// Detects missing and truncated files without reading them.
  void check_sizes(Share share = {}) const;

  /// Visits a share of the listed files, except those below a part whose listing is damaged.
  void visit_files(Share share, const StoredPart::Visit& visit) const;

 private:
  TensorSource open_tensors(World& world, const char* group) const;

  StoredPart top() const { return {folder_ / kManifestFile, manifest_}; }

  Path folder_;
  std::shared_ptr<const Json> manifest_;
  int64_t iteration_ = 0;
  std::set<std::string> verified_groups_;
  bool skips_checksums_ = false;
};

/// Returns nullopt if its manifest is missing or damaged.
std::optional<Checkpoint> open_unless_damaged(const Path& folder);

}  // namespace megalith
