// Checkpoints and token files for the Python module.
#include "python/engine.h"

#include <limits>
#include <mutex>

#include "checkpoint/checkpoint.h"
#include "checkpoint/manifest.h"
#include "checkpoint/save_folder.h"
#include "data/files/token_file.h"
#include "library/stepped_run.h"

namespace megalith::python {

struct CheckpointTensors::State {
  TensorSource source{""};
  std::mutex mutex;  ///< The source opens files as it reads.
};

CheckpointTensors::CheckpointTensors(const std::string& path, bool of_optimizer, bool verifies)
    : state_(std::make_unique<State>()) {
  translate_exceptions([&] {
    const std::optional<Path> folder = find_checkpoint(path);
    if (!folder) refuse("{} holds no checkpoint: no iter_ folder and no {}", path, kManifestFile);
    Checkpoint checkpoint(std::filesystem::absolute(*folder));
    if (of_optimizer && !checkpoint.has_optimizer_state())
      refuse("{} has no optimizer state", folder->string());
    if (!verifies) checkpoint.skip_checksums();
    World alone;
    state_->source = of_optimizer ? checkpoint.optimizer_state(alone) : checkpoint.weights(alone);
    const char* group = of_optimizer ? kOptimizerGroup : kWeightsGroup;
    for (const auto& [name, entry] : checkpoint.manifest().at(group).items()) {
      const auto [rows, columns] = shape_of(entry);
      shapes_[name] = {rows, columns};
    }
  });
}

CheckpointTensors::~CheckpointTensors() = default;

void CheckpointTensors::read(const std::string& name, MatrixSize corner, MatrixSize size,
                             float* out) const {
  const std::scoped_lock lock(state_->mutex);
  translate_exceptions([&] {
    // In bands, since the pages of the files stay resident until a read ends.
    for (const Box& band : bands_of({corner.first, corner.second, {size.first, size.second}}))
      state_->source.read(name, band, out + (band.row - corner.first) * size.second);
  });
}

struct Documents::State {
  TokenFile file;
};

Documents::Documents(const std::string& prefix)
    : state_(translate_exceptions([&] { return std::make_unique<State>(TokenFile(prefix)); })) {}

Documents::~Documents() = default;

int64_t Documents::count() const { return state_->file.document_count(); }

int64_t Documents::token_count() const { return state_->file.token_count(); }

std::vector<std::string> Documents::warnings() const {
  return translate_exceptions([&] { return state_->file.warnings(); });
}

std::pair<int64_t, int64_t> Documents::locate(int64_t document) const {
  return translate_exceptions([&] {
    const Extent tokens = state_->file.tokens_of(state_->file.sequences_of(document));
    return std::pair(tokens.first, tokens.count);
  });
}

void Documents::read(int64_t first_token, std::span<int64_t> ids) const {
  translate_exceptions([&] {
    state_->file.read(first_token, ids, std::numeric_limits<int64_t>::max());
    state_->file.check_unchanged();
  });
}

}  // namespace megalith::python
