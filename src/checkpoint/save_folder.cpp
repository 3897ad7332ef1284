#include "checkpoint/save_folder.h"

#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <ranges>
#include <set>

#include "base/error.h"
#include "checkpoint/draft_folder.h"
#include "text/utf8.h"

namespace megalith {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "iter_";
constexpr const char* kTrackerFile = "latest_checkpointed_iteration.txt";
constexpr const char* kLockFile = ".lock";

/// Ends the name of a folder that is being written or removed.
constexpr const char* kPartial = ".partial";

/// Ends the name of a whole checkpoint while another of its iteration takes its place. Network
/// file systems cannot swap two folders in one step, so it stands in between the two renames.
constexpr const char* kReplaced = ".replaced";

Path folder_of(const Path& save, int64_t iteration, std::string_view suffix = "") {
  return save / fmt::format("{}{:07}{}", kPrefix, iteration, suffix);
}

bool is_there(const Path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::vector<Path> list_folder(const Path& folder) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) refuse("cannot read the folder {}: {}", folder.string(), error.message());
  return {begin(entries), end(entries)};
}

/// The iterations whose folder is there with this suffix.
std::set<int64_t> list_iterations(const Path& save, std::string_view suffix = "") {
  std::set<int64_t> iterations;
  for (const Path& entry : list_folder(save)) {
    const std::string name = entry.filename();
    if (!name.starts_with(kPrefix)) continue;
    int64_t iteration = 0;
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), iteration);
    if (entry == folder_of(save, iteration, suffix)) iterations.insert(iteration);
  }
  return iterations;
}

std::optional<int64_t> read_tracker(const Path& save) {
  const Path path = save / kTrackerFile;
  if (!is_there(path)) return std::nullopt;
  const std::string text = repair_utf8(read_text_file(path));
  const std::string_view word = trim_end(trim_start(text));
  int64_t iteration = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), iteration);
  if (error != std::errc() || end != word.end() || iteration < 0) {
    refuse("{} must hold an iteration, not '{}'; remove it to load the newest checkpoint",
           path.string(), leading_words(word, 40));
  }
  return iteration;
}

/// Starting afresh beside them, or saving among them, would lose the run that they hold.
void refuse_upstreams_checkpoints(const Path& folder) {
  const auto is_ours = [&](int64_t iteration) {
    return is_there(folder_of(folder, iteration) / kManifestFile);
  };
  if (std::ranges::any_of(list_iterations(folder), is_ours)) return;
  for (const Path& entry : list_folder(folder)) {
    const std::string name = entry.filename();
    if (!name.starts_with("global_step") && !name.starts_with("mp_rank_") &&
        !is_there(entry / "mp_rank_00") && !is_there(entry / "mp_rank_00_000")) {
      continue;
    }
    refuse(
        "{0} is Megatron-DeepSpeed's; convert the run with 'python tools/convert_checkpoint.py {1} "
        "NEW', and give the folder NEW in place of {1}",
        entry.string(), folder.string());
  }
}

/// It loses its name first, so that no half-removed folder looks like a checkpoint.
void remove_checkpoint(const Path& save, int64_t iteration, std::string_view suffix = "") {
  const Path doomed = folder_of(save, iteration, kPartial);
  fs::remove_all(doomed);
  fs::rename(folder_of(save, iteration, suffix), doomed);
  // Network file systems keep a file that is open elsewhere. The next job removes what is left.
  std::error_code ignored;
  fs::remove_all(doomed, ignored);
}

/// Ends a replacement, at whichever point it stands: the old checkpoint goes, or comes back.
void settle_replacement(const Path& save, int64_t iteration) {
  const Path replaced = folder_of(save, iteration, kReplaced);
  if (!is_there(replaced)) return;
  if (is_there(folder_of(save, iteration))) return remove_checkpoint(save, iteration, kReplaced);
  fs::rename(replaced, folder_of(save, iteration));
}

void remove_old_checkpoints(const Path& save, const Retention& retention) {
  const std::optional<int64_t> latest = read_tracker(save);
  if (!retention.last || !latest) return;
  int64_t newer = 1;
  const std::set<int64_t> iterations = list_iterations(save);
  for (const int64_t iteration : std::views::reverse(iterations)) {
    // A folder without a manifest is another program's.
    if (iteration >= *latest || !is_there(folder_of(save, iteration) / kManifestFile)) continue;
    const bool is_recent = newer++ < *retention.last;
    const bool is_milestone = retention.every && iteration % *retention.every == 0;
    if (!is_recent && !is_milestone) remove_checkpoint(save, iteration);
  }
}

}  // namespace

SaveFolder::SaveFolder(World& world, Path path)
    : world_(&world), path_(std::move(path)), lock_file_(nullptr, std::fclose) {
  on_first_rank([&] {
    is_new_ = !is_there(path_);
    make_folder(path_);
    refuse_upstreams_checkpoints(path_);
    lock();
    clear_leftovers();
    const DraftFolder trial(folder_of(path_, 0, kPartial));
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

SaveFolder::~SaveFolder() {
  if (!lock_file_ || !is_new_) return;
  std::error_code error;
  for (fs::directory_iterator entry(path_, error), end; entry != end; entry.increment(error)) {
    if (entry->path().filename() != kLockFile) return;
  }
  fs::remove(path_ / kLockFile, error);
  fs::remove(path_, error);
}

void SaveFolder::lock() {
  // The system drops the lock with the process, however that ends. The file itself means nothing.
  lock_file_.reset(std::fopen((path_ / kLockFile).c_str(), "ae"));
  if (!lock_file_) refuse("cannot write to --save {}: {}", path_.string(), system_reason());
  // Any other error means that the file system has no locks, as Lustre may not.
  if (flock(fileno(lock_file_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    refuse("another job is writing to --save {}; stop it, or choose another folder",
           path_.string());
  }
}

void SaveFolder::clear_leftovers() const {
  for (const Path& entry : list_folder(path_)) {
    const std::string name = entry.filename();
    if (name.ends_with(kPartial) && (name.starts_with(kPrefix) || name.starts_with(kTrackerFile))) {
      std::error_code ignored;
      fs::remove_all(entry, ignored);
    }
  }
  for (const int64_t iteration : list_iterations(path_, kReplaced)) {
    settle_replacement(path_, iteration);
  }
}

Path SaveFolder::save(Device& device, const CheckpointContents& contents) const {
  const int64_t iteration = contents.iteration;
  Path target = folder_of(path_, iteration);
  const Path partial = folder_of(path_, iteration, kPartial);
  std::optional<DraftFolder> draft;
  try {
    on_first_rank([&] { draft.emplace(partial); });
    write_checkpoint(*world_, device, partial, contents);
    on_first_rank([&] {
      if (is_there(target)) fs::rename(target, folder_of(path_, iteration, kReplaced));
      draft->commit_as(target);
      write_file(path_ / kTrackerFile, std::to_string(iteration));
      settle_replacement(path_, iteration);
    });
  } catch (const std::runtime_error& error) {
    // The others wait for this, because a launcher kills the whole job once one rank has exited.
    on_first_rank([&] { draft.reset(); });
    fail("cannot save {}: {}", target.string(), error.what());
  }
  return target;
}

void SaveFolder::prune(const Retention& retention) const {
  on_first_rank([&] { remove_old_checkpoints(path_, retention); });
}

std::set<int64_t> saved_iterations(const Path& save) {
  std::set<int64_t> iterations = list_iterations(save);
  iterations.merge(list_iterations(save, kReplaced));
  return iterations;
}

std::optional<Path> find_checkpoint(const Path& path) {
  if (!is_there(path)) return std::nullopt;
  const std::set<int64_t> iterations = saved_iterations(path);
  refuse_upstreams_checkpoints(path);
  const std::optional<int64_t> tracked = read_tracker(path);
  if (tracked && !iterations.contains(*tracked)) {
    refuse("{} names iteration {}, but {} is missing; restore it, or remove that file to load {}",
           (path / kTrackerFile).string(), *tracked, folder_of(path, *tracked).string(),
           iterations.empty() ? "nothing" : folder_of(path, *iterations.rbegin()).string());
  }
  if (iterations.empty()) return is_there(path / kManifestFile) ? path : std::optional<Path>();
  const int64_t latest = tracked.value_or(*iterations.rbegin());
  return folder_of(path, latest, is_there(folder_of(path, latest)) ? "" : kReplaced);
}

std::optional<Path> find_checkpoint(World& world, const Path& path) {
  Path found;
  world.together([&] { found = find_checkpoint(path).value_or(""); });
  found = world.exchange(found).front();
  return found.empty() ? std::optional<Path>() : found;
}

}  // namespace megalith
