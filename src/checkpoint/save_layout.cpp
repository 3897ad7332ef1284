#include "checkpoint/save_layout.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/manifest.h"
#include "text/utf8.h"

namespace megalith {

Path folder_of(const Path& save, int64_t iteration, FolderState state) {
  const std::string name = fmt::format("iter_{:07}", iteration);
  if (state == FolderState::kCommitted) return save / name;
  if (state == FolderState::kDamaged) return save / ("damaged_" + name);
  return save / (name + (state == FolderState::kPartial ? ".partial" : ".replaced"));
}

std::optional<int64_t> iteration_of(const Path& folder, FolderState state) {
  const std::string name = folder.filename();
  const size_t digits = std::min(name.find_first_of("0123456789"), name.size());
  int64_t iteration = 0;
  std::from_chars(name.data() + digits, name.data() + name.size(), iteration);
  if (name != folder_of("", iteration, state).string()) return std::nullopt;
  return iteration;
}

std::set<int64_t> list_iterations(const Path& save, FolderState state) {
  std::set<int64_t> iterations;
  for (const Path& entry : list_folder(save)) {
    if (const std::optional<int64_t> iteration = iteration_of(entry, state))
      iterations.insert(*iteration);
  }
  return iterations;
}

std::set<int64_t> saved_iterations(const Path& save) {
  std::set<int64_t> iterations = list_iterations(save);
  std::erase_if(iterations, [&](int64_t iteration) {
    return path_exists(folder_of(save, iteration) / kPrunedFile);
  });
  iterations.merge(list_iterations(save, FolderState::kReplaced));
  return iterations;
}

Path saved_folder(const Path& save, int64_t iteration) {
  const Path committed = folder_of(save, iteration);
  return path_exists(committed) ? committed : folder_of(save, iteration, FolderState::kReplaced);
}

std::optional<int64_t> read_tracker(const Path& save, const std::set<int64_t>& saved) {
  const Path path = save / kTrackerFile;
  if (!path_exists(path)) return std::nullopt;
  const std::string advice =
      fmt::format("remove that file to load {}",
                  saved.empty() ? "nothing" : saved_folder(save, *saved.rbegin()).string());
  std::string text;
  read_stored([&] { text = repair_utf8(read_text_file(path)); }, advice);
  const std::string_view word = trim_end(trim_start(text));
  int64_t iteration = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), iteration);
  if (error != std::errc() || end != word.end() || iteration < 0) {
    std::string shown(truncate_at_word(word, 40));
    std::ranges::replace(shown, '\0', '?');  // A host that crashes leaves these.
    throw DamageError(fmt::format("{} must hold an iteration, not '{}'", path.string(), shown),
                      advice);
  }
  if (!saved.contains(iteration)) {
    throw DamageError(fmt::format("{} names iteration {}, but {} is missing", path.string(),
                                  iteration, folder_of(save, iteration).string()),
                      "restore it, or " + advice);
  }
  return iteration;
}

void write_tracker(const Path& save, int64_t iteration) {
  write_file(save / kTrackerFile, std::to_string(iteration));
}

bool is_our_checkpoint(const Path& folder) {
  return path_exists(folder / kManifestFile) || path_exists(folder / index_file(kWeightsGroup));
}

void refuse_megatron_checkpoints(const Path& save) {
  const auto is_ours = [&](int64_t iteration) {
    return is_our_checkpoint(folder_of(save, iteration));
  };
  if (path_exists(save / index_file(kWeightsGroup)) ||
      std::ranges::any_of(list_iterations(save), is_ours))
    return;
  for (const Path& entry : list_folder(save)) {
    const std::string name = entry.filename();
    if (!name.starts_with("global_step") && !name.starts_with("mp_rank_") &&
        !path_exists(entry / "mp_rank_00") && !path_exists(entry / "mp_rank_00_000")) {
      continue;
    }
    refuse(
        "{0} is Megatron-DeepSpeed's; convert the run with 'megalith convert {1} NEW', and give "
        "the folder NEW in place of {1}",
        entry.string(), save.string());
  }
}

bool lies_in(const Path& checkpoint, const Path& save) {
  const auto is_same = [](const Path& a, const Path& b) {
    std::error_code ignored;
    return std::filesystem::equivalent(a, b, ignored);
  };
  if (is_same(checkpoint / "..", save)) return true;
  return !save.empty() && path_exists(save / ".") &&
         std::ranges::any_of(list_folder(save), [&](const Path& entry) {
           return iteration_of(entry) && is_same(entry, checkpoint);
         });
}

bool path_exists(const Path& path) {
  bool exists = false;
  retry_reading([&] {
    std::error_code error;
    exists = std::filesystem::exists(path, error);
    if (is_io_error(error.value())) refuse("cannot read {}: {}", path.string(), error.message());
  });
  return exists;
}

/// Creating a name cannot be answered from a cache. It succeeds only if the name really is missing.
void forget_cached_misses(const Path& path) {
  if (path_exists(path)) return;
  Path prefix;
  for (const Path& name : path) {
    prefix /= name;
    if (!path_exists(prefix) && mkdir(prefix.c_str(), S_IRWXU) == 0) {
      rmdir(prefix.c_str());
      return;
    }
  }
}

std::vector<Path> list_folder(const Path& folder) {
  std::vector<Path> entries;
  retry_reading([&] {
    std::error_code error;
    entries.clear();
    for (std::filesystem::directory_iterator entry(folder, error); entry != end(entry);
         entry.increment(error)) {
      entries.push_back(*entry);
    }
    errno = error.value();
    if (error) refuse("cannot read the folder {}: {}", folder.string(), error.message());
  });
  return entries;
}

}  // namespace megalith
