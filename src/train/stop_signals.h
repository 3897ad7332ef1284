// The signals that ask a run to save and stop: SIGTERM, SIGUSR1 and SIGINT.
#pragma once

#include <string_view>

namespace megalith {

/// For the rest of the process. Only a second Ctrl-C, a second or more after the first, still ends
/// it at once.
void catch_stop_signals();

/// "SIGTERM" if that was the last to arrive; empty if none has.
std::string_view caught_stop_signal();

}  // namespace megalith
