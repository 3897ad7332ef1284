// An asynchronous checkpoint save. A thread on each rank runs one stage at a time (stages.h): the
// writing, then rank 0's commit, then any pruning. The training thread calls advance() on all ranks
// to move between stages.
#pragma once

#include <functional>
#include <future>
#include <optional>
#include <stop_token>

#include "checkpoint/checkpoint_writer.h"
#include "checkpoint/pruning.h"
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

  /// Waits for the current stage and starts the next. Returns true after the last. It
  /// fails like SaveFolder::save(), and must not be called again after success or failure.
  bool advance();

 private:
  void start_next_stage();
  void commit();

  const SaveFolder& folder_;
  World alone_;  // A single rank's thread must not use the job's transport.
  World& world_;
  CheckpointContents contents_;
  std::function<void()> before_commit_;
  std::optional<TempFolder> temp_folder_;  // Rank 0's.
  std::stop_source stop_;
  CheckpointWriter writer_;
  Pruning pruning_;
  Stages stages_;
  size_t next_stage_ = 0;
  std::future<void> work_;  // Last, as its destructor waits for the thread.
};

}  // namespace megalith
