// A Python script as a side process, for the libraries that only Python has.
#pragma once

#include "base/child_process.h"

namespace megalith {

/// Runs the text of a script with python_program(), or fails. It imports nothing from the
/// current folder.
ChildProcess run_python(const char* script);

}  // namespace megalith
