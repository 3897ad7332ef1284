#include "checkpoint/recovery.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "checkpoint/save_layout.h"

namespace megalith {
namespace {

/// The iterations in the order in which they are tried, and what is wrong with the tracker.
using Candidates = std::pair<std::vector<int64_t>, std::string>;

Candidates list_candidates(const Path& save) {
  if (std::error_code ignored; !std::filesystem::is_directory(save, ignored)) return {};
  refuse_upstreams_checkpoints(save);
  const std::set<int64_t> saved = saved_iterations(save);
  std::vector<int64_t> order(saved.rbegin(), saved.rend());
  try {
    if (const std::optional<int64_t> latest = read_tracker(save, saved))
      std::ranges::rotate(order, std::ranges::find(order, *latest));
  } catch (const DamageError& error) {
    if (!saved.empty()) return {order, error.problem()};
  }
  return {order, ""};
}

/// Opens it, unless some rank finds it damaged; then all get the first such problem.
std::string open_if_whole(World& world, const Path& folder, bool needs_optimizer_state,
                          std::optional<Checkpoint>& checkpoint) {
  std::string own;
  world.together([&] {
    try {
      checkpoint.emplace(folder).verify_share(world, needs_optimizer_state);
    } catch (const DamageError& error) {
      own = error.problem();
    }
  });
  for (const std::string& problem : world.exchange(own)) {
    if (problem.empty()) continue;
    checkpoint.reset();
    return problem;
  }
  return {};
}

[[noreturn]] void refuse_all(const Path& save, const std::vector<Damage>& damage) {
  constexpr size_t kMostProblems = 5;
  std::vector<std::string> problems(std::min(damage.size(), kMostProblems));
  for (size_t i = 0; i < problems.size(); ++i) problems[i] = damage[i].problem;
  if (damage.size() > kMostProblems)
    problems.push_back(fmt::format("and {} more", damage.size() - kMostProblems));
  refuse("no checkpoint in {} is whole: {}; restore one, or start afresh in another folder",
         save.string(), fmt::join(problems, "; "));
}

}  // namespace

Recovery recover(World& world, const Path& save, bool needs_optimizer_state) {
  std::string listed;
  world.together([&] {
    if (world.is_first()) listed = to_json_line(list_candidates(save));
  });
  const auto [order, of_tracker] = Json::parse(world.exchange(listed).front()).get<Candidates>();

  Recovery recovery;
  if (order.empty()) return recovery;
  if (!of_tracker.empty()) recovery.damage.push_back({save / kTrackerFile, of_tracker});
  for (const int64_t iteration : order) {
    const Path folder = saved_folder(save, iteration);
    const std::string problem =
        open_if_whole(world, folder, needs_optimizer_state, recovery.checkpoint);
    if (problem.empty()) return recovery;
    recovery.damage.push_back({folder, problem});
  }
  refuse_all(save, recovery.damage);
}

}  // namespace megalith
