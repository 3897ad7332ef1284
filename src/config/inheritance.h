// The rule for a flag that is left off when a run is resumed: it keeps the value that it had in the
// run, which every checkpoint stores. A value changes only on request, and then with a note.
// `OnResume` in options.h says which flags this covers.
#pragma once

#include "config/origin.h"
#include "train/job.h"

namespace megalith {

/// Gives the flags that were left off the values of the checkpoint's run, and lists them.
void inherit_flags(Options& options, const Checkpoint& checkpoint);

/// The same if the origin's run goes on. A new run that starts from a checkpoint inherits nothing,
/// and is told what it leaves behind.
void inherit_flags(Options& options, const Origin& origin);

/// Names each setting in which the job, with its final settings, departs from the run it resumes.
void note_changes(const Options& options, const Origin& origin, const Job& job);

/// Whether the checkpoint's run has work left by its own length. Nothing if it does not tell.
std::optional<bool> has_work_left(const Checkpoint& checkpoint, const Progress& progress);

}  // namespace megalith
