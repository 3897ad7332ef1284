// What the checkpoints beside the metrics files tell: each run's settings, and its parent.
#include "report/report.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "base/setting.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/save_folder.h"

namespace megalith {
namespace {

/// They say where a run is kept, so they differ between any two.
constexpr std::array<std::string_view, 9> kPlaceFlags = {"--save",
                                                         "--load",
                                                         "--load-tag",
                                                         "--metrics-file",
                                                         "--tensorboard-dir",
                                                         "--wandb-exp-name",
                                                         "--wandb-save-dir",
                                                         "--ds-tensorboard-dir",
                                                         "--ds-csv-dir"};

struct SavedRun {
  std::map<std::string, std::string> settings;
  Lineage lineage;
};

/// From the latest checkpoint in the file's folder, if its job wrote a metrics file of that name.
std::optional<SavedRun> saved_run_of(const Path& metrics_file) try {
  const std::optional<Path> folder =
      find_checkpoint(std::filesystem::absolute(metrics_file).parent_path());
  if (!folder) return std::nullopt;
  const Checkpoint checkpoint(*folder);
  SavedRun run{.lineage = checkpoint.lineage()};
  for (const auto& [flag, entry] : checkpoint.training().value("settings", Json::object_t()))
    run.settings[flag] = to_text(setting_value_from(entry.at("value")));
  const std::string written = Path(run.settings["--metrics-file"]).filename();
  if (written.empty() || !metrics_file.filename().string().starts_with(written))
    return std::nullopt;
  return run;
} catch (const std::exception& error) {
  note("warning: the report lacks the settings of {}: {}", metrics_file.string(), reason_of(error));
  return std::nullopt;
}

/// A flag that an older release lacks is no difference.
Json differing_settings(const SavedRun& run, const std::vector<std::optional<SavedRun>>& all) {
  Json settings = Json::object();
  for (const std::optional<SavedRun>& other : all) {
    if (!other) continue;
    for (const auto& [flag, theirs] : other->settings) {
      const auto own = run.settings.find(flag);
      if (own == run.settings.end() || own->second == theirs) continue;
      if (std::ranges::count(kPlaceFlags, flag) == 0) settings[flag] = own->second;
    }
  }
  return settings;
}

int64_t first_iteration(const Json& digest) {
  const Json& steps = digest.at("steps");
  return steps.is_null()
             ? 0
             : steps.at(steps.contains("first") ? "first" : "iteration")[0].get<int64_t>();
}

/// Whether `child` resumed the checkpoint that `parent` had at that iteration.
bool branches_at(const Lineage& child, const Lineage& parent, int64_t iteration) {
  return std::ranges::any_of(child.ancestors, [&](const CheckpointId& id) {
    return id.iteration == iteration && parent.descends_from({parent.run, id});
  });
}

}  // namespace

void add_settings_and_parents(Json& runs, const std::vector<Path>& metrics_files) {
  if (runs.size() < 2) return;
  std::vector<std::optional<SavedRun>> saved(runs.size());
  std::ranges::transform(metrics_files, saved.begin(), saved_run_of);
  for (size_t run = 0; run < runs.size(); ++run) {
    if (!saved[run]) continue;
    runs[run]["settings"] = differing_settings(*saved[run], saved);
    const int64_t fork = first_iteration(runs[run]) - 1;
    for (size_t other = 0; other < runs.size(); ++other) {
      const int64_t first = first_iteration(runs[other]);
      if (!saved[other] || first == 0 || first > fork) continue;
      if (!branches_at(saved[run]->lineage, saved[other]->lineage, fork)) continue;
      runs[run]["branch"] = {{"parent", other}, {"after_iteration", fork}};
      break;
    }
  }
}

}  // namespace megalith
