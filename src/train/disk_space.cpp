#include "train/disk_space.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <string>

#include "base/error.h"
#include "checkpoint/save_layout.h"

namespace megalith {
namespace {

std::string size_text(double bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  while ((bytes /= 1024) >= 1024 && unit + 1 < kUnits.size()) ++unit;
  return fmt::format("{:.1f} {}", bytes, kUnits.at(unit));
}

/// The multiples of `interval` among the remaining iterations, excluding the last.
int64_t multiples_ahead(const Job& job, int64_t interval) {
  return (job.loop.iterations - 1) / interval - job.start.progress.iteration / interval;
}

int64_t milestones_ahead(const Job& job) {
  const std::optional<int64_t> interval = job.loop.save_interval;
  const std::optional<int64_t> every = job.loop.retention.every;
  if (!interval || !every) return 0;
  const int64_t factor = *every / std::gcd(*every, *interval);
  return factor > job.loop.iterations / *interval ? 0 : multiples_ahead(job, factor * *interval);
}

/// The existing checkpoints that pruning will delete.
int64_t checkpoints_to_prune(const Job& job) {
  return std::ranges::count_if(list_iterations(job.save_folder), [&](int64_t iteration) {
    return !job.loop.retention.is_milestone(iteration) &&
           is_our_checkpoint(folder_of(job.save_folder, iteration));
  });
}

}  // namespace

void check_disk_space(const Job& job, int64_t checkpoint_bytes) {
  if (job.loop.is_over(job.start.progress)) return;
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(job.save_folder, error);
  if (error || space.capacity == 0) return;  // Some file systems report no size.

  const std::optional<int64_t> interval = job.loop.save_interval;
  const int64_t saves = 1 + (interval ? multiples_ahead(job, *interval) : 0);
  int64_t at_once = 1;
  int64_t in_all = saves;
  if (const std::optional<int64_t> last = job.loop.retention.last) {
    // Pruning follows the commit, so for a moment there is one more than it keeps.
    at_once += std::clamp<int64_t>(*last - checkpoints_to_prune(job), 0, saves - 1);
    in_all = std::min(saves, at_once + milestones_ahead(job));
  }
  const auto each = static_cast<double>(checkpoint_bytes);
  const auto free = static_cast<double>(space.available);
  const auto fits = [&](int64_t count) { return static_cast<double>(count) * each <= free; };
  const auto shortage = [&](int64_t count) {
    return fmt::format("--save {} has {} free, but needs {} for {} more checkpoint{} of {}",
                       job.save_folder.string(), size_text(free),
                       size_text(static_cast<double>(count) * each), count, count == 1 ? "" : "s",
                       size_text(each));
  };
  if (!fits(at_once)) {
    refuse("{}; make room, choose another folder{}", shortage(at_once),
           fits(2) ? ", or lower --keep-last" : "");
  }
  if (!fits(in_all)) {
    note("warning: {} by the end of the run; {}", shortage(in_all),
         job.loop.retention.last ? "raise --keep-every" : "--keep-last prunes the older ones");
  }
}

}  // namespace megalith
