// Removing checkpoints from a --save folder. Only what a save wrote is deleted: other files inside
// a checkpoint's folder stay, and so does whatever a link leads to.
#include "checkpoint/save_layout.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "checkpoint/checkpoint.h"
#include "checkpoint/manifest.h"

namespace megalith {
namespace {

namespace fs = std::filesystem;

/// Used when the manifest is damaged and cannot list the files.
bool is_named_like_a_saved_file(std::string_view name) {
  for (const std::string group : {kWeightsGroup, kOptimizerGroup}) {
    if (name == index_file(group)) return true;
    if (name.starts_with(group + "-") && name.ends_with(".safetensors")) return true;
  }
  return name.starts_with(kTokenizerFolder);
}

struct FolderContents {
  std::vector<Path> saved;  ///< Without the manifest and the tokenizer's folder.
  bool has_other_files = false;
};

FolderContents sort_contents(const Path& folder) {
  if (!is_our_checkpoint(folder)) return {.has_other_files = !fs::is_empty(folder)};
  const std::optional<Checkpoint> checkpoint = open_unless_damaged(folder);
  FolderContents contents;
  for (fs::recursive_directory_iterator entry(folder); entry != end(entry); ++entry) {
    const std::string name = entry->path().lexically_relative(folder);
    if (name == kManifestFile || name + "/" == kTokenizerFolder) continue;
    entry.disable_recursion_pending();
    if (checkpoint ? checkpoint->manifest().at("files").contains(name)
                   : is_named_like_a_saved_file(name) && entry->is_regular_file()) {
      contents.saved.push_back(entry->path());
    } else {
      contents.has_other_files = true;
    }
  }
  return contents;
}

/// The manifest goes last, so that a job which is killed here leaves the rest for the next.
void remove_saved_files(const Path& folder, const std::vector<Path>& files) {
  if (!is_our_checkpoint(folder)) return;
  for (const Path& file : files) fs::remove(file);
  std::error_code unless_empty;
  fs::remove(folder / kTokenizerFolder, unless_empty);
  fs::remove(folder / kManifestFile);
}

/// Renames the folder first, so that a half-removed one never looks like a checkpoint.
void remove_whole_folder(const Path& folder, const Path& trash) {
  fs::remove_all(trash);
  fs::rename(folder, trash);
  // Network file systems keep a file that is open elsewhere. The next job removes what is left.
  std::error_code ignored;
  fs::remove_all(trash, ignored);
}

Path folder_for_other_files(const Path& save, int64_t iteration) {
  const std::string name = "files_from_" + folder_of("", iteration).string();
  Path folder = save / name;
  for (int copy = 2; path_exists(folder); ++copy) folder = save / fmt::format("{}.{}", name, copy);
  return folder;
}

/// Checks only the file sizes, since verifying checksums would take as long as a save.
bool looks_complete(const Checkpoint& checkpoint) {
  try {
    checkpoint.check_sizes();
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

void remove_checkpoint(const Path& save, int64_t iteration, FolderState state) {
  const Path folder = folder_of(save, iteration, state);
  const FolderContents contents = fs::is_symlink(folder) ? FolderContents() : sort_contents(folder);
  if (!contents.has_other_files)
    return remove_whole_folder(folder, folder_of(save, iteration, FolderState::kPartial));
  if (state == FolderState::kCommitted) {
    write_file(folder / kPrunedFile, "This checkpoint was pruned. Other files were left here.\n");
    remove_saved_files(folder, contents.saved);
    return note("pruned {}, but kept the files in it that are not part of the checkpoint",
                folder.string());
  }
  remove_saved_files(folder, contents.saved);
  const Path kept = folder_for_other_files(save, iteration);
  fs::rename(folder, kept);
  note("the files that were put into an earlier {} are now in {}",
       folder_of("", iteration).string(), kept.string());
}

void remove_old_checkpoints(const Path& save, const Retention& retention) {
  const std::set<int64_t> iterations = list_iterations(save);
  const std::optional<int64_t> latest = read_tracker(save, iterations);
  if (!latest) return;
  const Lineage line = Checkpoint(folder_of(save, *latest)).lineage();
  int64_t kept = 1;
  for (const int64_t iteration : std::views::reverse(iterations)) {
    const Path folder = folder_of(save, iteration);
    const bool is_protected = retention.is_milestone(iteration) || fs::is_symlink(folder) ||
                              std::ranges::count(retention.spared, iteration) > 0;
    const bool needs_more = kept < retention.last;
    if (iteration >= *latest || (is_protected && !needs_more) || !is_our_checkpoint(folder))
      continue;
    const std::optional<Checkpoint> checkpoint = open_unless_damaged(folder);
    if (checkpoint && checkpoint->lineage().run != line.run) continue;
    const bool is_abandoned = checkpoint && !line.descends_from(checkpoint->lineage());
    if (needs_more && !is_abandoned) {
      if (checkpoint && looks_complete(*checkpoint)) ++kept;
    } else if (!is_protected) {
      remove_checkpoint(save, iteration);
    }
  }
  for (const int64_t iteration : list_iterations(save, FolderState::kDamaged)) {
    if (iteration <= *latest) remove_checkpoint(save, iteration, FolderState::kDamaged);
  }
}

}  // namespace megalith
