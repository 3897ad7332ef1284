#include "checkpoint/save_folder.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "checkpoint/pruning.h"
#include "checkpoint/removal.h"

namespace megalith {
namespace {

namespace fs = std::filesystem;

/// A broken symbolic link counts too.
bool is_taken(const Path& path) { return path_exists(path) || fs::is_symlink(path); }

/// Completes an interrupted replacement: removes the old checkpoint if the new one is in place, and
/// otherwise restores it.
void finish_replacement(const Path& save, int64_t iteration) {
  const Path replaced = folder_of(save, iteration, FolderState::kReplaced);
  if (!is_taken(replaced)) return;
  if (path_exists(folder_of(save, iteration)))
    return remove_checkpoint(save, iteration, FolderState::kReplaced);
  fs::rename(replaced, folder_of(save, iteration));
}

void rename_as_damaged(const Path& save, int64_t iteration) {
  const Path renamed = folder_of(save, iteration, FolderState::kDamaged);
  if (is_taken(renamed)) remove_checkpoint(save, iteration, FolderState::kDamaged);
  fs::rename(folder_of(save, iteration), renamed);
  note("the damaged checkpoint is now {}", renamed.string());
}

}  // namespace

SaveFolder::SaveFolder(World& world, Path path) : world_(&world), path_(std::move(path)) {
  on_rank_zero([&] {
    if (path_exists(path_) && fs::is_directory(path_)) refuse_megatron_checkpoints(path_);
    lock_ = std::make_unique<FolderLock>(path_);
    clear_leftovers();
    const TempFolder write_test(folder_of(path_, 0, FolderState::kPartial));
  });
  const bool is_first_of_host = world.host().is_first();
  world.together([&] {
    if (is_first_of_host) forget_cached_misses(path_ / kLockFile);
  });
  world.together([&] {
    if (path_exists(path_ / kLockFile)) return;
    refuse("rank {} does not see --save {}; choose a folder that all hosts share", world.rank(),
           path_.string());
  });
}

void SaveFolder::on_rank_zero(const std::function<void()>& action) const {
  world_->together([&] {
    if (world_->is_first()) action();
  });
}

void SaveFolder::clear_leftovers() const {
  for (const Path& entry : list_folder(path_)) {
    const std::string name = entry.filename();
    if (iteration_of(entry, FolderState::kPartial) ||
        ((name.starts_with(kTrackerFile) || name.starts_with(kLineageFile)) &&
         name.ends_with(".partial"))) {
      std::error_code ignored;
      fs::remove_all(entry, ignored);
    }
  }
  for (const int64_t iteration : list_iterations(path_, FolderState::kReplaced)) {
    finish_replacement(path_, iteration);
  }
}

Path SaveFolder::save(TensorMemory& memory, const CheckpointContents& contents) const {
  const int64_t iteration = contents.iteration;
  std::optional<TempFolder> temp_folder;
  saving(iteration, temp_folder, [&] {
    create_temp_folder(contents, temp_folder);
    write_checkpoint(*world_, memory, folder_of(path_, iteration, FolderState::kPartial), contents);
    on_rank_zero([&] { commit(*temp_folder, contents); });
  });
  return folder_of(path_, iteration);
}

void SaveFolder::lock_again(const CheckpointContents& contents) const {
  note("warning: --save {} was moved, or has lost its lock; this job still saves under that name",
       path_.string());
  lock_->take();
  const std::optional<Path> latest = find_checkpoint(path_);
  if (latest && contents.lineage != nullptr &&
      !contents.lineage->descends_from(Checkpoint(*latest).lineage())) {
    fail("another job has saved {} in the meantime", latest->string());
  }
}

void SaveFolder::create_temp_folder(const CheckpointContents& contents,
                                    std::optional<TempFolder>& temp_folder) const {
  on_rank_zero([&] {
    if (!lock_->is_held()) lock_again(contents);
    temp_folder.emplace(folder_of(path_, contents.iteration, FolderState::kPartial));
  });
}

void SaveFolder::saving(int64_t iteration, std::optional<TempFolder>& temp_folder,
                        const std::function<void()>& steps) const {
  try {
    steps();
  } catch (const std::runtime_error& error) {
    // The others wait for this, because a launcher kills the whole job once one rank has exited.
    on_rank_zero([&] { temp_folder.reset(); });
    fail("cannot save {}: {}", folder_of(path_, iteration).string(), error.what());
  }
}

void SaveFolder::commit(const TempFolder& temp_folder, const CheckpointContents& contents) const {
  if (!lock_->is_held()) {
    lock_again(contents);
    Checkpoint(temp_folder.path()).check_sizes();  // A move takes the files written so far with it.
  }
  const int64_t iteration = contents.iteration;
  const Path target = folder_of(path_, iteration);
  if (is_taken(target)) fs::rename(target, folder_of(path_, iteration, FolderState::kReplaced));
  temp_folder.commit_as(target);
  if (contents.lineage != nullptr) {
    write_file(path_ / kLineageFile, to_json_text(to_json(*contents.lineage)));
  } else {
    fs::remove(path_ / kLineageFile);
  }
  write_tracker(path_, iteration);
  finish_replacement(path_, iteration);
}

void SaveFolder::prune(const Retention& retention) const {
  Pruning pruning(*world_, path_, retention);
  on_rank_zero([&] { pruning.start(); });
  run_stages(*world_, pruning.stages());
}

void SaveFolder::discard(std::span<const int64_t> iterations) const {
  on_rank_zero([&] {
    for (const int64_t iteration : iterations) {
      try {
        if (path_exists(folder_of(path_, iteration))) remove_checkpoint(path_, iteration);
      } catch (const std::runtime_error& error) {
        note("warning: cannot remove an abandoned checkpoint: {}", error.what());
      }
    }
  });
}

void SaveFolder::set_aside(std::span<const Damage> damage, const Path& resumed) const {
  if (damage.empty()) return;
  on_rank_zero([&] {
    const std::optional<int64_t> latest = iteration_of(resumed);
    if (std::error_code ignored; !latest || !fs::equivalent(resumed.parent_path(), path_, ignored))
      return;
    write_tracker(path_, *latest);
    for (const Damage& found : damage) {
      const std::optional<int64_t> iteration = iteration_of(found.path);
      if (iteration && is_our_checkpoint(found.path)) rename_as_damaged(path_, *iteration);
    }
  });
}

std::optional<Path> find_checkpoint(const Path& path) {
  if (!path_exists(path)) return std::nullopt;
  const std::set<int64_t> iterations = saved_iterations(path);
  refuse_megatron_checkpoints(path);
  const std::optional<int64_t> tracked = read_tracker(path, iterations);
  if (iterations.empty()) return path_exists(path / kManifestFile) ? path : std::optional<Path>();
  return saved_folder(path, tracked.value_or(*iterations.rbegin()));
}

std::optional<Path> find_checkpoint(World& world, const Path& path) {
  const Path found = world.from_first([&] { return find_checkpoint(path).value_or("").string(); });
  return found.empty() ? std::optional<Path>() : found;
}

std::optional<Path> find_other_run(const Path& save, const Checkpoint& resumed) {
  const std::set<int64_t> saved = saved_iterations(save);
  if (saved.empty()) return std::nullopt;
  int64_t latest = *saved.rbegin();
  try {
    latest = read_tracker(save, saved).value_or(latest);
  } catch (const DamageError&) {  // NOLINT(bugprone-empty-catch): use the highest iteration.
  }
  const Lineage lineage = resumed.lineage();
  const std::string& run = lineage.run;
  const auto is_resumed = [&](int64_t iteration) {
    std::error_code ignored;
    return fs::equivalent(saved_folder(save, iteration), resumed.folder(), ignored);
  };
  // Without a stored lineage, only its name says that a checkpoint is one of this folder's.
  const bool stores_lineage = lineage.id.segment != run;
  if (!stores_lineage && std::ranges::none_of(saved, is_resumed)) return saved_folder(save, latest);
  for (const int64_t iteration : saved) {
    if (iteration != latest && iteration < resumed.iteration()) continue;
    const std::optional<Checkpoint> other = open_unless_damaged(saved_folder(save, iteration));
    if (other && other->lineage().run != run) return other->folder();
  }
  return std::nullopt;
}

}  // namespace megalith
