#include "train/profiler.h"

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace megalith {
namespace {

/// One kernel or collective, summed over its variants.
struct ProfiledOp {
  std::string name;
  Profile::Row total;
  std::vector<std::pair<std::string, Profile::Row>> forms;
};

/// Sorts the ops, and each op's variants, slowest first.
std::vector<ProfiledOp> ops_of(const Profile::Rows& rows) {
  std::vector<ProfiledOp> ops;
  for (const auto& [key, row] : rows) {
    if (ops.empty() || ops.back().name != key.first) ops.push_back({key.first});
    Profile::Row& total = ops.back().total;
    total = {total.calls + row.calls, total.seconds + row.seconds, total.flops + row.flops,
             total.bytes + row.bytes};
    if (!key.second.empty()) ops.back().forms.emplace_back(key.second, row);
  }
  std::ranges::sort(ops, {},
                    [](const ProfiledOp& op) { return std::pair(-op.total.seconds, op.name); });
  for (ProfiledOp& op : ops)
    std::ranges::sort(op.forms, {},
                      [](const auto& form) { return std::pair(-form.second.seconds, form.first); });
  return ops;
}

std::string profile_line(const std::string& label, const Profile::Row& row, int64_t updates,
                         double all_seconds) {
  const auto count = static_cast<double>(updates);
  const auto billions_a_second = [&](double amount) {
    return amount > 0 && row.seconds > 0 ? fmt::format("{:.1f}", amount / row.seconds / 1e9) : "-";
  };
  return fmt::format("\n{:<28}{:>10g}{:>12.3f}{:>8.1f}%{:>12}{:>10}", label,
                     static_cast<double>(row.calls) / count, 1000 * row.seconds / count,
                     100 * row.seconds / all_seconds, billions_a_second(row.flops),
                     billions_a_second(row.bytes));
}

std::string profile_table(const std::vector<ProfiledOp>& ops, int64_t updates, double seconds) {
  std::string lines = fmt::format("{:<28}{:>10}{:>12}{:>9}{:>12}{:>10}", "Op", "Calls", "ms",
                                  "Share", "GFLOP/s", "GB/s");
  double rest = seconds;
  for (const auto& [name, total, forms] : ops) {
    lines += profile_line(name, total, updates, seconds);
    for (const auto& [form, row] : forms) lines += profile_line("  " + form, row, updates, seconds);
    rest -= total.seconds;
  }
  return lines + profile_line("(between ops)", {.seconds = rest}, updates, seconds);
}

Json profile_row_json(const std::string& name, const Profile::Row& row) {
  return {{"name", name},
          {"calls", row.calls},
          {"seconds", row.seconds},
          {"flops", row.flops},
          {"bytes", row.bytes}};
}

Json profile_json(const std::vector<ProfiledOp>& ops) {
  Json list = Json::array();
  for (const auto& [name, total, forms] : ops) {
    list.push_back(profile_row_json(name, total));
    for (const auto& [form, row] : forms)
      list.back()["forms"].push_back(profile_row_json(form, row));
  }
  return list;
}

}  // namespace

void Profiler::run(const std::function<void()>& update) {
  ++updates_;
  if (!settings_.is_on || updates_ < settings_.first || updates_ > settings_.last) return update();
  Profile profile(device_, rows_);
  const auto start = std::chrono::steady_clock::now();
  update();
  timed_seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  ++timed_updates_;
  profile.synchronize();
}

std::string Profiler::report() {
  has_reported_ = true;
  if (timed_updates_ == 0) {
    return fmt::format("no profile: it starts at update {} (--profile_steps), and this job ran {}",
                       settings_.first, updates_);
  }
  const std::vector<ProfiledOp> ops = ops_of(rows_);
  const Json json{{"device", device_.description()},
                  {"first_update", settings_.first},
                  {"updates", timed_updates_},
                  {"seconds", timed_seconds_},
                  {"ops", profile_json(ops)}};
  try {
    if (!settings_.file.empty()) write_file(settings_.file, to_json_text(json));
  } catch (const Error& error) {
    note("warning: {}; the profile is only printed", error.what());
  }
  return fmt::format("profile of this job's updates {} to {} on {}: {:.3f} ms each\n{}",
                     settings_.first, settings_.first + timed_updates_ - 1, device_.description(),
                     1000 * timed_seconds_ / static_cast<double>(timed_updates_),
                     profile_table(ops, timed_updates_, timed_seconds_));
}

}  // namespace megalith
