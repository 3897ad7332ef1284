#include "checkpoint/background_save.h"

#include <chrono>
#include <utility>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/save_layout.h"

namespace megalith {

BackgroundSave::BackgroundSave(const SaveFolder& folder, TensorMemory& holder,
                               const CheckpointContents& contents, Retention retention,
                               std::function<void()> before_commit)
    : folder_(folder),
      world_(*folder.world_),
      contents_(contents),
      retention_(std::move(retention)),
      before_commit_(std::move(before_commit)),
      is_last_stage_(world_.size() == 1) {  // A single rank does both stages in one thread.
  const Path partial = folder_of(folder.path(), contents.iteration, FolderState::kPartial);
  folder.saving(contents.iteration, temp_folder_,
                [&] { folder.create_temp_folder(contents, temp_folder_); });
  stage_ = std::async(std::launch::async, [this, &holder, partial, commits = is_last_stage_] {
    part_ = write_part(holder, partial, world_.rank(), contents_, stop_.get_token());
    if (commits) commit({&part_, 1});
  });
}

BackgroundSave::~BackgroundSave() { stop_.request_stop(); }

bool BackgroundSave::is_busy() const {
  return stage_.valid() && stage_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

bool BackgroundSave::advance() {
  folder_.saving(contents_.iteration, temp_folder_, [&] {
    world_.together([&] {
      if (stage_.valid()) stage_.get();
    });
  });
  if (std::exchange(is_last_stage_, true)) return true;
  std::vector<std::string> parts = world_.gather(part_);
  if (world_.is_first())
    stage_ = std::async(std::launch::async, [this, all = std::move(parts)] { commit(all); });
  return false;
}

void BackgroundSave::commit(std::span<const std::string> parts) const {
  write_manifest(temp_folder_->path(), contents_, parts);
  before_commit_();
  folder_.commit(*temp_folder_, contents_);
  folder_.remove_old(retention_);
}

}  // namespace megalith
