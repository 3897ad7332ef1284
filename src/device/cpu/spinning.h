// By default an OpenMP thread spins for milliseconds at each barrier. When another process shares
// the cores, it spins away the time of the very thread that it waits for, and a small model slows
// down a hundredfold.
#pragma once

namespace megalith {

/// Shortens the spin, unless the user has set a policy. OpenMP reads its settings only while the
/// program loads, so this starts the program again in the same process: call it first.
void limit_spinning(char** arguments);

}  // namespace megalith
