// The signals that ask a job to save and stop: SIGTERM, SIGUSR1 and SIGINT.
#pragma once

#include <initializer_list>
#include <string_view>

namespace megalith {

/// Keeps SIGUSR1 pending, also across exec, until catch_stop_signals() is called for it. Call it
/// before starting any thread.
void defer_sigusr1();

/// Installs handlers for the rest of the process. A second Ctrl-C, at least one second after the
/// first, still ends the process immediately.
void catch_stop_signals(std::initializer_list<int> numbers);

/// The name of the last signal that arrived, such as "SIGTERM"; empty if none has.
std::string_view caught_stop_signal();

}  // namespace megalith
