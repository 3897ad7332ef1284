#include "monitor/chart_folder.h"

#include <algorithm>
#include <fstream>

#include "base/error.h"

namespace megalith {
namespace {

/// Holds the absolute path of the run's --save folder.
constexpr const char* kOwnerFile = ".megalith-run";

/// Empty for none, or if that run is gone.
Path owner_of(const Path& folder) {
  std::error_code ignored;
  if (!std::filesystem::exists(folder / kOwnerFile, ignored)) return {};
  const Path owner = read_file(folder / kOwnerFile);
  return std::filesystem::canonical(owner, ignored);
}

bool holds_charts(const Path& folder) {
  std::error_code ignored;
  return std::ranges::any_of(
      std::filesystem::directory_iterator(folder, ignored), [](const Path& file) {
        return file.filename().string().starts_with("events.out.tfevents.") ||
               file.extension() == ".csv";
      });
}

}  // namespace

Path claim_chart_folder(const Path& folder, const RunStart& start) {
  std::error_code ignored;
  const Path run = std::filesystem::canonical(
      start.save_folder.empty() ? start.resumed_folder : start.save_folder, ignored);
  const Path name = run.filename().empty() ? "unsaved" : run.filename();
  const bool is_branch = !start.save_folder.empty() && !start.resumed_folder.empty() &&
                         !std::filesystem::equivalent(start.resumed_folder, run, ignored);
  const auto is_taken = [&](const Path& place) {
    const Path owner = owner_of(place);
    if (owner == run && !run.empty()) return false;
    if (is_branch && holds_charts(place)) return true;  // An older release marked no owner.
    // A run stays in its subfolder after the one above is gone.
    return !owner.empty() || (!run.empty() && owner_of(place / name) == run);
  };
  Path place = folder;
  while (is_taken(place)) place /= name;
  if (place != folder)
    note("{} has the charts of another run, so this one's go to {}", folder.string(),
         place.string());
  make_folder(place);
  if (!start.save_folder.empty() && owner_of(place) != run)
    std::ofstream(place / kOwnerFile) << run.string();
  return place;
}

}  // namespace megalith
