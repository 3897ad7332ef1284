// Removes older checkpoints of the latest checkpoint's run, but never a symbolic link. Only
// ancestors that look complete count towards `retention.last`. A failure is only a warning.
//
// Rank 0 decides. The files of a checkpoint with parts are too many for one rank, so all ranks
// check their sizes and remove them.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "checkpoint/save_layout.h"
#include "checkpoint/stages.h"

namespace megalith {

class Pruning {
 public:
  Pruning(World& world, Path save, Retention retention);

  /// On rank 0, on any thread. It does all the work unless a checkpoint has parts.
  void start();

  /// They follow start(), and refer to this object.
  Stages stages();

 private:
  /// This rank's share of a checkpoint with parts.
  struct Survey {
    std::vector<Path> files;
    bool is_complete = false;
  };

  std::vector<int64_t> list_checkpoints_with_parts() const;
  void survey();
  void choose_and_remove();
  void remove_share() const;
  void remove_rest() const;

  /// Runs `action` on rank 0 alone, and turns its failure into a warning.
  void try_on_first(const std::function<void()>& action) const;

  World& world_;
  Path save_;
  Retention retention_;
  std::vector<int64_t> with_parts_;
  std::map<int64_t, Survey> surveys_;
  std::vector<int64_t> chosen_;  // Of those with parts.
};

}  // namespace megalith
