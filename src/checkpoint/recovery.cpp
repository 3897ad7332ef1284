#include "checkpoint/recovery.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "checkpoint/save_layout.h"

namespace megalith {
namespace {

/// Runs `find` on rank 0, and broadcasts the result.
template <class Find>
auto broadcast_from_rank_zero(World& world, Find find) {
  return Json::parse(world.from_first([&] { return to_json_line(find()); }))
      .template get<decltype(find())>();
}

/// The latest iteration, or else what is wrong with the tracker; neither without checkpoints.
std::pair<std::vector<int64_t>, std::string> find_latest(const Path& save) {
  if (!path_exists(save / ".")) return {};
  refuse_megatron_checkpoints(save);
  const std::set<int64_t> saved = saved_iterations(save);
  if (saved.empty()) return {};
  try {
    return {{read_tracker(save, saved).value_or(*saved.rbegin())}, ""};
  } catch (const DamageError& error) {
    return {{}, error.problem()};
  }
}

/// The latest checkpoint's lineage, from its manifest or else from the folder's copy.
std::optional<Lineage> latest_lineage(const Path& save, std::optional<int64_t> latest) {
  if (const auto checkpoint =
          latest ? open_unless_damaged(saved_folder(save, *latest)) : std::nullopt)
    return checkpoint->lineage();
  try {
    Json json;
    retry_reading([&] { json = read_json_file(save / kLineageFile); });
    return lineage_from(json);
  } catch (const InputError&) {
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

/// The iterations to try after the latest. Those whose manifests are damaged are among them, so
/// that they are reported.
std::vector<int64_t> list_fallbacks(const Path& save, std::optional<int64_t> latest) {
  const std::optional<Lineage> lineage = latest_lineage(save, latest);
  const std::set<int64_t> saved = saved_iterations(save);
  std::vector<int64_t> order(saved.rbegin(), saved.rend());
  std::erase_if(order, [&](int64_t iteration) {
    if (iteration == latest) return true;
    const std::optional<Checkpoint> other = open_unless_damaged(saved_folder(save, iteration));
    if (!lineage || !other) return false;
    return !lineage->descends_from(other->lineage()) && !other->lineage().descends_from(*lineage);
  });
  std::ranges::rotate(order,
                      std::ranges::find_if(order, [&](int64_t other) { return other < latest; }));
  return order;
}

/// Opens a checkpoint and verifies one rank's share. Returns the damage found, if any.
std::string find_problem(const Path& folder, Share share, bool needs_optimizer_state,
                         std::optional<Checkpoint>& checkpoint) try {
  checkpoint.emplace(folder).verify_share(share, needs_optimizer_state);
  return {};
} catch (const DamageError& error) {
  return error.problem();
}

/// Opens a checkpoint, or returns on all ranks the first damage that any rank found. The rank at
/// the other end of the job must confirm it, since one host may see stale data.
std::string open_if_intact(World& world, const Path& folder, bool needs_optimizer_state,
                           std::optional<Checkpoint>& checkpoint) {
  const auto check_share_of = [&](int rank) {
    return find_problem(folder, {rank, world.size()}, needs_optimizer_state, checkpoint);
  };
  std::string own;
  world.together([&] { own = check_share_of(world.rank()); });
  const std::optional<int> first = world.first_rank_where(!own.empty());
  if (!first) return {};

  const int finder = *first;
  const int confirmer = finder == 0 ? world.size() - 1 : 0;
  std::string problem = world.broadcast(own, finder);
  const std::string host = world.broadcast(host_name(), finder);
  world.together([&] {
    if (world.rank() != confirmer || confirmer == finder) return;
    if (!check_share_of(finder).empty()) return;
    fail(
        "the checkpoint is intact here, but not for rank {} on the host {}: {}; check that host's "
        "file system, and start the job again",
        finder, host, problem);
  });
  checkpoint.reset();
  return problem;
}

[[noreturn]] void refuse_all(const Path& save, const std::vector<Damage>& damage) {
  constexpr size_t kMaxProblems = 5;
  std::vector<std::string> problems(std::min(damage.size(), kMaxProblems));
  for (size_t i = 0; i < problems.size(); ++i) problems[i] = damage[i].problem;
  if (damage.size() > kMaxProblems)
    problems.push_back(fmt::format("and {} more", damage.size() - kMaxProblems));
  refuse(
      "no checkpoint in {} is intact among the latest and its ancestors: {}; restore one, choose "
      "any other with --load-tag, or start a new run in another folder",
      save.string(), fmt::join(problems, "; "));
}

}  // namespace

Recovery recover(World& world, const Path& save, bool needs_optimizer_state) {
  Recovery recovery;
  const auto opens = [&](int64_t iteration) {
    const Path folder = saved_folder(save, iteration);
    const std::string problem =
        open_if_intact(world, folder, needs_optimizer_state, recovery.checkpoint);
    if (!problem.empty()) recovery.damage.push_back({folder, problem});
    return problem.empty();
  };
  const auto [named, tracker_problem] =
      broadcast_from_rank_zero(world, [&] { return find_latest(save); });
  const auto latest = named.empty() ? std::nullopt : std::optional(named.front());
  if (latest ? opens(*latest) : tracker_problem.empty()) return recovery;
  if (!latest) recovery.damage.push_back({save / kTrackerFile, tracker_problem});
  for (const int64_t iteration :
       broadcast_from_rank_zero(world, [&] { return list_fallbacks(save, latest); })) {
    if (opens(iteration)) return recovery;
  }
  refuse_all(save, recovery.damage);
}

}  // namespace megalith
