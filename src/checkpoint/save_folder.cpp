#include "checkpoint/save_folder.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/error.h"
#include "checkpoint/save_layout.h"

namespace megalith {
namespace {

namespace fs = std::filesystem;

/// It loses its name first, so that no half-removed folder looks like a checkpoint.
void remove_checkpoint(const Path& save, int64_t iteration,
                       FolderState state = FolderState::kCommitted) {
  const Path doomed = folder_of(save, iteration, FolderState::kPartial);
  fs::remove_all(doomed);
  fs::rename(folder_of(save, iteration, state), doomed);
  // Network file systems keep a file that is open elsewhere. The next job removes what is left.
  std::error_code ignored;
  fs::remove_all(doomed, ignored);
}

/// Ends a replacement, at whichever point it stands: the old checkpoint goes, or comes back.
void settle_replacement(const Path& save, int64_t iteration) {
  const Path replaced = folder_of(save, iteration, FolderState::kReplaced);
  if (!is_there(replaced)) return;
  if (is_there(folder_of(save, iteration)))
    return remove_checkpoint(save, iteration, FolderState::kReplaced);
  fs::rename(replaced, folder_of(save, iteration));
}

/// Its checksums would take as long to verify as a save takes.
bool looks_whole(const Path& folder) {
  try {
    Checkpoint(folder).check_sizes();
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void remove_old_checkpoints(const Path& save, const Retention& retention) {
  const std::set<int64_t> iterations = list_iterations(save);
  const std::optional<int64_t> latest = read_tracker(save, iterations);
  if (!latest) return;
  int64_t kept = 1;
  for (const int64_t iteration : std::views::reverse(iterations)) {
    const Path folder = folder_of(save, iteration);
    if (iteration >= *latest || !is_our_checkpoint(folder)) continue;
    if (kept < retention.last) {
      if (looks_whole(folder)) ++kept;
    } else if (!retention.is_milestone(iteration) &&
               std::ranges::count(retention.spared, iteration) == 0) {
      remove_checkpoint(save, iteration);
    }
  }
  for (const int64_t iteration : list_iterations(save, FolderState::kDamaged)) {
    if (iteration <= *latest) remove_checkpoint(save, iteration, FolderState::kDamaged);
  }
}

void rename_as_damaged(const Path& save, int64_t iteration) {
  const Path aside = folder_of(save, iteration, FolderState::kDamaged);
  fs::remove_all(aside);
  fs::rename(folder_of(save, iteration), aside);
  note("the damaged checkpoint is now {}", aside.string());
}

}  // namespace

SaveFolder::SaveFolder(World& world, Path path) : world_(&world), path_(std::move(path)) {
  on_first_rank([&] {
    if (is_there(path_) && fs::is_directory(path_)) refuse_upstreams_checkpoints(path_);
    lock_.emplace(path_);
    clear_leftovers();
    const DraftFolder trial(folder_of(path_, 0, FolderState::kPartial));
  });
  world.together([&] {
    if (is_there(path_ / kLockFile)) return;
    refuse("rank {} does not see --save {}; choose a folder that all hosts share", world.rank(),
           path_.string());
  });
}

void SaveFolder::on_first_rank(const std::function<void()>& action) const {
  world_->together([&] {
    if (world_->is_first()) action();
  });
}

void SaveFolder::clear_leftovers() const {
  for (const Path& entry : list_folder(path_)) {
    const std::string name = entry.filename();
    if (iteration_of(entry, FolderState::kPartial) ||
        (name.starts_with(kTrackerFile) && name.ends_with(".partial"))) {
      std::error_code ignored;
      fs::remove_all(entry, ignored);
    }
  }
  for (const int64_t iteration : list_iterations(path_, FolderState::kReplaced)) {
    settle_replacement(path_, iteration);
  }
}

Path SaveFolder::save(Device& device, const CheckpointContents& contents) const {
  const int64_t iteration = contents.iteration;
  const Path partial = folder_of(path_, iteration, FolderState::kPartial);
  std::optional<DraftFolder> draft;
  saving(iteration, draft, [&] {
    on_first_rank([&] { draft.emplace(partial); });
    write_checkpoint(*world_, device, partial, contents);
    on_first_rank([&] { commit(*draft, iteration); });
  });
  return folder_of(path_, iteration);
}

void SaveFolder::saving(int64_t iteration, std::optional<DraftFolder>& draft,
                        const std::function<void()>& steps) const {
  try {
    steps();
  } catch (const std::runtime_error& error) {
    // The others wait for this, because a launcher kills the whole job once one rank has exited.
    on_first_rank([&] { draft.reset(); });
    fail("cannot save {}: {}", folder_of(path_, iteration).string(), error.what());
  }
}

void SaveFolder::commit(const DraftFolder& draft, int64_t iteration) const {
  const Path target = folder_of(path_, iteration);
  if (is_there(target)) fs::rename(target, folder_of(path_, iteration, FolderState::kReplaced));
  draft.commit_as(target);
  write_tracker(path_, iteration);
  settle_replacement(path_, iteration);
}

void SaveFolder::prune(const Retention& retention) const {
  on_first_rank([&] { remove_old(retention); });
}

void SaveFolder::remove_old(const Retention& retention) const {
  try {
    if (retention.last) remove_old_checkpoints(path_, retention);
  } catch (const std::runtime_error& error) {
    note("warning: cannot prune {}: {}; training goes on", path_.string(), error.what());
  }
}

void SaveFolder::discard(std::span<const int64_t> iterations) const {
  on_first_rank([&] {
    for (const int64_t iteration : iterations) {
      try {
        if (is_there(folder_of(path_, iteration))) remove_checkpoint(path_, iteration);
      } catch (const fs::filesystem_error& error) {
        note("warning: cannot remove an abandoned checkpoint: {}", error.what());
      }
    }
  });
}

void SaveFolder::set_aside(std::span<const Damage> damage, const Path& resumed) const {
  if (damage.empty()) return;
  on_first_rank([&] {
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
  if (!is_there(path)) return std::nullopt;
  const std::set<int64_t> iterations = saved_iterations(path);
  refuse_upstreams_checkpoints(path);
  const std::optional<int64_t> tracked = read_tracker(path, iterations);
  if (iterations.empty()) return is_there(path / kManifestFile) ? path : std::optional<Path>();
  return saved_folder(path, tracked.value_or(*iterations.rbegin()));
}

std::optional<Path> find_checkpoint(World& world, const Path& path) {
  Path found;
  world.together([&] { found = find_checkpoint(path).value_or(""); });
  found = world.exchange(found).front();
  return found.empty() ? std::optional<Path>() : found;
}

}  // namespace megalith
