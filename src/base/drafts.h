// Drafts are the files and folders that outputs are written to before they get their names. The
// process keeps a list of them, so that a signal which ends it leaves none behind.
#pragma once

#include <functional>

#include "base/files.h"

namespace megalith {

/// Makes SIGINT, SIGTERM and SIGHUP call end_by_signal(), unless they are ignored. It is for a
/// program's main(), and a command may replace these handlers with its own.
void remove_drafts_on_signals();

/// Removes the drafts, and then ends the process as the signal does by default. It is safe in a
/// signal handler, and may return before the process has ended.
void end_by_signal(int number);

/// "`output`.PID.partial".
Path draft_path_of(const Path& output);

/// Calls `create`, and lists `draft` unless that throws.
void create_draft(const Path& draft, const std::function<void()>& create);

/// For a draft that has been renamed or removed.
void forget_draft(const Path& draft);

/// Runs `rename`, which turns drafts into outputs. A signal ends the process before it or after it,
/// so that no half-removed draft becomes an output.
void publish_drafts(const std::function<void()>& rename);

/// Removes what killed processes left beside `output`: "`output`.[...]PID.partial", where this host
/// has no such process. It reads the whole folder.
void remove_abandoned_drafts(const Path& output);

}  // namespace megalith
