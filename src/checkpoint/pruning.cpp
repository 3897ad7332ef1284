#include "checkpoint/pruning.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>

#include "checkpoint/checkpoint.h"
#include "checkpoint/manifest.h"
#include "checkpoint/removal.h"
#include "comm/failure.h"

namespace megalith {
namespace {

/// Checks only the file sizes, since verifying checksums would take as long as a save.
bool looks_complete(const Checkpoint& checkpoint) {
  try {
    checkpoint.check_sizes();
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void broadcast_iterations(World& world, std::vector<int64_t>& iterations) {
  Json::parse(world.broadcast(Json(iterations).dump(), 0)).get_to(iterations);
}

}  // namespace

Pruning::Pruning(World& world, Path save, Retention retention)
    : world_(world), save_(std::move(save)), retention_(std::move(retention)) {}

void Pruning::start() {
  if (!retention_.last) return;
  try_on_first([&] {
    with_parts_ = list_checkpoints_with_parts();
    if (with_parts_.empty()) choose_and_remove();
  });
}

Stages Pruning::stages() {
  if (!retention_.last) return {};
  const auto share_candidates = [this] {
    broadcast_iterations(world_, with_parts_);
    return !with_parts_.empty();
  };
  const auto join_surveys = [this] {
    for (auto& [iteration, found] : surveys_)
      found.is_complete = world_.sum(found.is_complete ? 0 : 1) == 0;
    return !surveys_.empty();
  };
  const auto share_choice = [this] {
    if (!surveys_.empty()) broadcast_iterations(world_, chosen_);
    return !chosen_.empty();
  };
  return {{share_candidates, [this] { survey(); }},
          {join_surveys, [this] { try_on_first([&] { choose_and_remove(); }); }},
          {share_choice, [this] { remove_share(); }},
          {[this] { return !chosen_.empty(); }, [this] { remove_rest(); }}};
}

/// Those before the latest. Old milestones are left out, since they are neither counted nor
/// removed.
std::vector<int64_t> Pruning::list_checkpoints_with_parts() const {
  const std::set<int64_t> iterations = list_iterations(save_);
  const int64_t latest = read_tracker(save_, iterations).value_or(0);
  std::vector<int64_t> found;
  int64_t milestones = 0;
  for (const int64_t iteration : std::views::reverse(iterations)) {
    if (iteration >= latest) continue;
    if (retention_.is_milestone(iteration) && ++milestones > *retention_.last) continue;
    if (path_exists(folder_of(save_, iteration) / part_folder(0))) found.push_back(iteration);
  }
  return found;
}

void Pruning::survey() {
  for (const int64_t iteration : with_parts_) {
    Survey& found = surveys_[iteration];
    const Path folder = folder_of(save_, iteration);
    const Share share{world_.rank(), world_.size()};
    found.is_complete = !attempt([&] {
      const Checkpoint checkpoint(folder);
      checkpoint.visit_files(share, [&](const StoredPart& holder, const std::string& name) {
        if (holder.folder() != folder) found.files.push_back(holder.path_of(name));
      });
      checkpoint.check_sizes(share);
    });
  }
}

void Pruning::choose_and_remove() {
  const std::set<int64_t> iterations = list_iterations(save_);
  const std::optional<int64_t> latest = read_tracker(save_, iterations);
  if (!latest) return;
  const Lineage lineage = Checkpoint(folder_of(save_, *latest)).lineage();
  int64_t kept = 1;
  for (const int64_t iteration : std::views::reverse(iterations)) {
    const Path folder = folder_of(save_, iteration);
    const bool is_protected = retention_.is_milestone(iteration) ||
                              std::filesystem::is_symlink(folder) ||
                              std::ranges::count(retention_.spared, iteration) > 0;
    const bool needs_more = kept < retention_.last;
    if (iteration >= *latest || (is_protected && !needs_more) || !is_our_checkpoint(folder))
      continue;
    const std::optional<Checkpoint> checkpoint = open_unless_damaged(folder);
    if (checkpoint && checkpoint->lineage().run != lineage.run) continue;
    const bool is_abandoned = checkpoint && !lineage.descends_from(checkpoint->lineage());
    const bool is_surveyed = surveys_.contains(iteration);
    if (needs_more && !is_abandoned) {
      if (!checkpoint || path_exists(folder / kPrunedFile)) continue;
      if (is_surveyed ? surveys_[iteration].is_complete : looks_complete(*checkpoint)) ++kept;
    } else if (!is_protected && is_surveyed) {
      mark_as_pruned(folder);
      chosen_.push_back(iteration);
    } else if (!is_protected) {
      remove_checkpoint(save_, iteration);
    }
  }
  for (const int64_t iteration : list_iterations(save_, FolderState::kDamaged)) {
    if (iteration <= *latest) remove_checkpoint(save_, iteration, FolderState::kDamaged);
  }
}

/// Whichever rank empties a folder removes it. Rank 0 later reports what could not be removed.
void Pruning::remove_share() const {
  std::error_code ignored;
  for (const int64_t iteration : chosen_) {
    const Path top = folder_of(save_, iteration);
    for (Path path : surveys_.at(iteration).files) {
      while (path != top && std::filesystem::remove(path, ignored)) path = path.parent_path();
    }
  }
}

void Pruning::remove_rest() const {
  try_on_first([&] {
    for (const int64_t iteration : chosen_) remove_checkpoint(save_, iteration);
  });
}

void Pruning::try_on_first(const std::function<void()>& action) const {
  if (!world_.is_first()) return;
  try {
    action();
  } catch (const std::runtime_error& error) {
    note("warning: cannot prune {}: {}; training continues", save_.string(), error.what());
  }
}

}  // namespace megalith
