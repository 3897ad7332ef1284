// When a run is resumed, an omitted flag keeps the value that the checkpoint stores. A value
// changes only when it is given, and a note reports the change. `OnResume` in options.h says which
// flags are inherited.
#pragma once

#include <optional>

#include "config/options/options.h"
#include "config/origin.h"
#include "train/job.h"

namespace megalith {

/// Sets the omitted flags to the checkpoint's values, and prints them.
void inherit_flags(Options& options, const Checkpoint& checkpoint);

/// The same if the job resumes a run. A new run that only loads a checkpoint's weights inherits
/// nothing, and a note lists the flags that it does not inherit.
void inherit_flags(Options& options, const Origin& origin);

/// Prints each final setting that differs from that of the resumed run.
void note_changes(const Options& options, const Origin& origin, const Job& job);

/// Whether the checkpoint's run is unfinished by its own stored length; nothing if that is unknown.
std::optional<bool> has_work_left(const Checkpoint& checkpoint, const Progress& progress);

}  // namespace megalith
