#include "cli/restarts.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "checkpoint/save_folder.h"
#include "comm/failure.h"
#include "config/flags/train.h"

namespace megalith::cli {

Restarts::Restarts(int64_t most, Arguments command) : most_(most) {
  if (command.front() != "train") refuse("--max-restarts is for train, not {}", command.front());
  Options options("train", "Pre-trains a model, or continues one.", "megalith train --help");
  TrainFlags flags;
  add_train_flags(options, flags);
  options.parse(command.subspan(1));
  if (flags.origin.save.empty())
    refuse("--max-restarts needs --save, for checkpoints to go on from");
  if (!flags.run.loop.saves_optimizer) {
    refuse("--max-restarts cannot go on from checkpoints of --no-save-optim; leave one flag out");
  }
  save_folder_ = flags.origin.save;
  exit_minutes_ = flags.run.loop.exit_minutes;
}

int Restarts::run(const std::vector<std::string>& line) {
  const auto start = std::chrono::steady_clock::now();
  const auto earlier_save = time_of_last_save();
  std::vector<std::string> words = line;
  for (int64_t restart = 1;; ++restart) {
    const int status = supervisor_.run(words);
    if (status == 0 || status == kBadInputStatus || supervisor_.was_signalled()) return status;
    if (restart > most_) {
      note("launch: the job failed with status {}, and --max-restarts {} is used up", status,
           most_);
      return status;
    }
    const bool has_saved = time_of_last_save() != earlier_save;
    note("launch: the job failed with status {}; restart {} of {}, from {}", status, restart, most_,
         has_saved ? "its last checkpoint" : "where it began");
    words = line;
    if (has_saved) words.emplace_back("--resume");
    if (exit_minutes_) {
      const std::chrono::duration<double, std::ratio<60>> used =
          std::chrono::steady_clock::now() - start;
      words.push_back(
          fmt::format("--exit-duration-in-mins={}", std::max(*exit_minutes_ - used.count(), 0.0)));
    }
  }
}

std::optional<std::filesystem::file_time_type> Restarts::time_of_last_save() const {
  std::optional<std::filesystem::file_time_type> time;
  // What is wrong with the folder is for the job to tell, or to get round.
  attempt([&] {
    if (const std::optional<Path> checkpoint = find_checkpoint(save_folder_)) {
      time = std::filesystem::last_write_time(*checkpoint / kManifestFile);
    }
  });
  return time;
}

}  // namespace megalith::cli
