// A rank that is killed can say nothing, and the launcher ends the others before they notice. So a
// rank leaves its words with a sleeping shell, which passes them on if the rank dies without
// dismissing it.
//
// The shell is in the rank's process group. A launcher signals the whole group, which silences the
// witnesses of the ranks that it ends itself. Only that of the first rank to die speaks.
#pragma once

#include <sys/types.h>

#include <string_view>

#include "base/files.h"

namespace megalith {

class DeathReporter {
 public:
  /// If no shell can be started, there is no witness, and no error.
  DeathReporter();
  DeathReporter(const DeathReporter&) = delete;
  DeathReporter& operator=(const DeathReporter&) = delete;
  ~DeathReporter();

  /// Replaces its words: one line for standard error, and one to add to `file` if that exists. It
  /// does not wake the shell.
  void leave(std::string_view message, const Path& file, std::string_view line) const;

 private:
  int words_ = -1;     // A file in memory.
  int lifeline_ = -1;  // A pipe to the shell, which closes with this process.
  pid_t shell_ = 0;
};

}  // namespace megalith
