// One save beside training, in two stages. In the first, a thread of each rank writes its files. In
// the second, a thread of the first rank commits and prunes. Those threads never speak to another
// rank: the caller's thread carries the save from stage to stage, on all ranks together.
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
  /// It refers to the folder and to all that `contents` does, which must not change. Another thread
  /// downloads the tensors from `holder`. The first rank's thread calls `before_commit`.
  BackgroundSave(const SaveFolder& folder, TensorMemory& holder, const CheckpointContents& contents,
                 Retention retention, std::function<void()> before_commit);
  BackgroundSave(const BackgroundSave&) = delete;
  BackgroundSave& operator=(const BackgroundSave&) = delete;

  /// A rank may end it alone. That gives up the writing, but lets a commit finish.
  ~BackgroundSave();

  /// Whether advance() would wait for this rank.
  bool is_busy() const;

  /// Waits for the stage under way, and starts the next. True once the save is committed. It fails
  /// as SaveFolder::save() does, and must not be called again after either.
  bool advance();

 private:
  void commit(std::span<const std::string> parts) const;

  const SaveFolder& folder_;
  World& world_;
  CheckpointContents contents_;
  Retention retention_;
  std::function<void()> before_commit_;
  std::optional<TempFolder> temp_folder_;  // The first rank's.
  std::string part_;
  bool is_last_stage_;
  std::stop_source stop_;
  std::future<void> stage_;  // Last, as its destructor waits for the thread.
};

}  // namespace megalith
