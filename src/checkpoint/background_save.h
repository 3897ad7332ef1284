// An asynchronous checkpoint save, in two stages. First a thread on each rank writes that rank's
// files. Then a thread on rank 0 commits and prunes. These threads never communicate with other
// ranks: the training thread calls advance() on all ranks to move between stages.
#pragma once

#include <functional>
#include <future>
#include <optional>
#include <stop_token>
#include <string>

#include "checkpoint/save_folder.h"

namespace megalith {

class BackgroundSave {
 public:
  /// Keeps references to `folder` and to everything in `contents`, which must not change. Another
  /// thread downloads the tensors from `holder`. Rank 0's thread calls `before_commit`.
  BackgroundSave(const SaveFolder& folder, TensorMemory& holder, const CheckpointContents& contents,
                 Retention retention, std::function<void()> before_commit);
  BackgroundSave(const BackgroundSave&) = delete;
  BackgroundSave& operator=(const BackgroundSave&) = delete;

  /// Not collective. It cancels writing, but lets a commit finish.
  ~BackgroundSave();

  /// Whether advance() would block on this rank.
  bool is_busy() const;

  /// Waits for the current stage and starts the next. Returns true once the save is committed. It
  /// fails like SaveFolder::save(), and must not be called again after success or failure.
  bool advance();

 private:
  void commit(std::span<const std::string> parts) const;

  const SaveFolder& folder_;
  World& world_;
  CheckpointContents contents_;
  Retention retention_;
  std::function<void()> before_commit_;
  std::optional<TempFolder> temp_folder_;  // Rank 0's.
  std::string part_;
  bool is_last_stage_;
  std::stop_source stop_;
  std::future<void> stage_;  // Last, as its destructor waits for the thread.
};

}  // namespace megalith
