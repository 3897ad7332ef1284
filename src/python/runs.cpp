// Training, generation and planning for the Python module.
//
// An exception or a signal can take one rank out of its training loop while the others go on. So
// every collective call starts by asking whether any rank wants to finish a run. All then finish it
// together, which saves it, instead of waiting for each other in different collectives.
#include "python/engine.h"

#include <cstdio>
#include <mutex>

#include "cli/commands.h"
#include "config/commands.h"
#include "library/stepped_run.h"

namespace megalith::python {
namespace {

/// Discards the log while it exists, or else flushes it at the end.
class LogScope {
 public:
  explicit LogScope(bool is_quiet) {
    static std::FILE* const nowhere = std::fopen("/dev/null", "we");
    if (is_quiet && nowhere != nullptr) stdout = nowhere;
  }
  LogScope(const LogScope&) = delete;
  LogScope& operator=(const LogScope&) = delete;
  ~LogScope() {
    std::fflush(stdout);
    stdout = before_;
  }

 private:
  std::FILE* before_ = stdout;
};

// Besides a run's number, a rank can ask to finish no run, or say that its process exits.
constexpr RunNumber kNoRun = 0;
constexpr RunNumber kExiting = INT64_MAX;

struct OpenRun {
  std::unique_ptr<SteppedRun> run;
  bool is_quiet = false;
};

struct OpenRuns {
  std::mutex mutex;  ///< For the shared World too.
  std::map<RunNumber, OpenRun> by_number;
  RunNumber wanted = kNoRun;  ///< The result of the latest poll.

  bool is_open(RunNumber run) const {
    const auto found = by_number.find(run);
    return found != by_number.end() && found->second.run->is_open();
  }

  /// Collective: takes the largest request of any rank. Once one has exited, it cannot ask again.
  void poll(RunNumber own) {
    if (wanted != kExiting) run_collectively([&](World& world) { wanted = world.max(own); });
  }

  /// Finishes the runs that any rank wants to, of which this rank's is `own`.
  /// Returns the result of finishing `watched` as soon as that is among them.
  std::optional<bool> finish_wanted(RunNumber own, RunNumber watched) {
    while (true) {
      poll(own);
      if (wanted == kExiting) throw std::runtime_error("another rank has exited");
      if (wanted == kNoRun) return std::nullopt;
      const auto entry = by_number.extract(wanted);
      if (!entry) throw std::runtime_error("the ranks do not have the same runs open");
      const LogScope log(entry.mapped().is_quiet);
      const bool is_complete = entry.mapped().run->finish();
      if (wanted == watched) return is_complete;
    }
  }
};

OpenRuns& open_runs() {
  static OpenRuns runs;
  return runs;
}

template <class Method>
auto call_run(RunNumber number, Method method) {
  OpenRuns& runs = open_runs();
  const std::scoped_lock lock(runs.mutex);
  if (!runs.is_open(number)) refuse_ended_run();
  if (runs.finish_wanted(kNoRun, number).has_value())
    throw std::runtime_error("another rank has finished this run, so all ranks have");
  const OpenRun& open = runs.by_number.at(number);
  const LogScope log(open.is_quiet);
  return std::invoke(method, *open.run);
}

std::string text_of(const nlohmann::ordered_json& line) {
  return line.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace

void open_run(RunNumber run, const Flags& flags, bool is_quiet) {
  OpenRuns& runs = open_runs();
  const std::scoped_lock lock(runs.mutex);
  runs.finish_wanted(kNoRun, kNoRun);
  const LogScope log(is_quiet);
  runs.by_number.emplace(run, OpenRun{std::make_unique<SteppedRun>(flags), is_quiet});
}

std::optional<std::string> step(RunNumber run) {
  const std::optional<nlohmann::ordered_json> line = call_run(run, &SteppedRun::step);
  return line ? std::optional(text_of(*line)) : std::nullopt;
}

std::string evaluate(RunNumber run) { return text_of(call_run(run, &SteppedRun::evaluate)); }

std::string save(RunNumber run) { return call_run(run, &SteppedRun::save); }

std::optional<bool> finish(RunNumber run) {
  OpenRuns& runs = open_runs();
  const std::scoped_lock lock(runs.mutex);
  if (runs.is_open(run)) return runs.finish_wanted(run, run);
  runs.by_number.erase(run);
  return std::nullopt;
}

std::pair<int, int> rank_and_world_size() {
  static const std::pair<int, int> known = [] {
    const std::scoped_lock lock(open_runs().mutex);
    std::pair<int, int> place;
    run_collectively([&](World& world) { place = {world.rank(), world.size()}; });
    return place;
  }();
  return known;
}

void leave(const std::string& error) {
  const std::scoped_lock lock(open_runs().mutex);
  open_runs().by_number.clear();
  if (error.empty() && is_shared_world_usable()) open_runs().poll(kExiting);
  leave_shared_world(error);
}

void generate(const Flags& flags, const std::function<void(std::string_view)>& write) {
  translate_exceptions([&] { generate_from_flags(flags, write); });
}

std::string plan(const Flags& flags) {
  return translate_exceptions([&] { return cli::plan_output(flags); });
}

}  // namespace megalith::python
