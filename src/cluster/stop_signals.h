// The signals that ask a run to save and stop: SIGTERM, SIGUSR1 and SIGINT.
#pragma once

#include <string_view>

namespace megalith {

/// Installs handlers for the rest of the process. A second Ctrl-C, at least one second after the
/// first, still ends the process immediately.
void catch_stop_signals();

/// The name of the last signal that arrived, such as "SIGTERM"; empty if none has.
std::string_view caught_stop_signal();

}  // namespace megalith
