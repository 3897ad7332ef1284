#include "checkpoint/removal.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <ranges>

#include "checkpoint/checkpoint.h"
#include "checkpoint/manifest.h"

namespace megalith {
namespace {

namespace fs = std::filesystem;

/// Used inside parts, and when the manifest is damaged and cannot list the files.
bool is_named_like_a_saved_file(std::string_view name) {
  for (const std::string group : {kWeightsGroup, kOptimizerGroup}) {
    if (name == index_file(group)) return true;
    if (name.starts_with(group + "-") && name.ends_with(".safetensors")) return true;
  }
  return name == kPartListing || name.starts_with(kTokenizerFolder);
}

bool is_part_folder(const fs::directory_entry& entry) {
  const std::string name = entry.path().filename();
  int64_t number = 0;
  std::from_chars(name.data() + (name.find('-') + 1), name.data() + name.size(), number);
  return name + "/" == part_folder(number) && fs::is_directory(entry.symlink_status());
}

struct FolderContents {
  std::vector<Path> saved;    ///< Without the manifest.
  std::vector<Path> folders;  ///< That the save made, the outer ones first.
  bool has_other_files = false;
};

FolderContents sort_contents(const Path& folder) {
  if (!is_our_checkpoint(folder)) return {.has_other_files = !fs::is_empty(folder)};
  const std::optional<Checkpoint> checkpoint = open_unless_damaged(folder);
  FolderContents contents;
  for (fs::recursive_directory_iterator entry(folder); entry != end(entry); ++entry) {
    const std::string name = entry->path().lexically_relative(folder);
    const std::string last = entry->path().filename();
    const bool is_in_part = entry.depth() > 0 && !name.starts_with(kTokenizerFolder);
    if (name == kManifestFile || name == kPrunedFile) continue;
    if (name + "/" == kTokenizerFolder || is_part_folder(*entry)) {
      contents.folders.push_back(entry->path());
      continue;
    }
    entry.disable_recursion_pending();
    const bool is_saved =
        checkpoint && !is_in_part
            ? checkpoint->manifest().at("files").contains(name)
            : is_named_like_a_saved_file(is_in_part ? last : name) && entry->is_regular_file();
    if (is_saved) {
      contents.saved.push_back(entry->path());
    } else {
      contents.has_other_files = true;
    }
  }
  return contents;
}

/// The manifest goes last, so that a job which is killed here leaves the rest for the next.
void remove_saved_files(const Path& folder, const FolderContents& contents) {
  if (!is_our_checkpoint(folder)) return;
  for (const Path& file : contents.saved) fs::remove(file);
  std::error_code unless_empty;
  for (const Path& inner : std::views::reverse(contents.folders)) fs::remove(inner, unless_empty);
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

}  // namespace

void remove_checkpoint(const Path& save, int64_t iteration, FolderState state) {
  const Path folder = folder_of(save, iteration, state);
  const FolderContents contents = fs::is_symlink(folder) ? FolderContents() : sort_contents(folder);
  if (!contents.has_other_files)
    return remove_whole_folder(folder, folder_of(save, iteration, FolderState::kPartial));
  if (state == FolderState::kCommitted) {
    mark_as_pruned(folder);
    remove_saved_files(folder, contents);
    return note("pruned {}, but kept the files in it that are not part of the checkpoint",
                folder.string());
  }
  remove_saved_files(folder, contents);
  const Path kept = folder_for_other_files(save, iteration);
  fs::rename(folder, kept);
  note("the files that were put into an earlier {} are now in {}",
       folder_of("", iteration).string(), kept.string());
}

void mark_as_pruned(const Path& folder) {
  write_file(folder / kPrunedFile, "This checkpoint was pruned. Other files were left here.\n");
}

}  // namespace megalith
