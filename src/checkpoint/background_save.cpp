#include "checkpoint/background_save.h"

#include <chrono>
#include <utility>

#include "checkpoint/save_layout.h"

namespace megalith {

BackgroundSave::BackgroundSave(const SaveFolder& folder, TensorMemory& holder,
                               const CheckpointContents& contents, Retention retention,
                               std::function<void()> before_commit)
    : folder_(folder),
      world_(folder.world_->size() > 1 ? *folder.world_ : alone_),
      contents_(contents),
      before_commit_(std::move(before_commit)),
      writer_(world_, holder, folder_of(folder.path(), contents.iteration, FolderState::kPartial),
              contents_, stop_.get_token()),
      pruning_(world_, folder.path(), std::move(retention)),
      stages_(writer_.stages()) {
  stages_.push_back({[] { return true; }, [this] { commit(); }});
  for (Stage& stage : pruning_.stages()) stages_.push_back(std::move(stage));
  if (world_.size() == 1) {  // A single rank does all stages in one thread.
    stages_ = {{[] { return true; }, [this, all = stages_] { run_stages(alone_, all); }}};
  }
  folder.saving(contents.iteration, temp_folder_, [&] {
    folder.create_temp_folder(contents, temp_folder_);
    start_next_stage();
  });
}

BackgroundSave::~BackgroundSave() { stop_.request_stop(); }

bool BackgroundSave::is_busy() const {
  return work_.valid() && work_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

bool BackgroundSave::advance() {
  folder_.saving(contents_.iteration, temp_folder_, [&] {
    world_.together([&] { work_.get(); });
    start_next_stage();
  });
  return !work_.valid();
}

void BackgroundSave::start_next_stage() {
  while (!work_.valid() && next_stage_ < stages_.size()) {
    const Stage& stage = stages_[next_stage_++];
    if (stage.prepare()) work_ = std::async(std::launch::async, std::cref(stage.work));
  }
}

void BackgroundSave::commit() {
  if (!world_.is_first()) return;
  writer_.write_manifest();
  before_commit_();
  folder_.commit(*temp_folder_, contents_);
  pruning_.start();
}

}  // namespace megalith
