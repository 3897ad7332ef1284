// A file of flags, written as they would stand in a job script.
//
// White space and line ends separate words. As in a shell, `#` starts a comment, quotes and
// backslashes protect characters, a backslash may end a line, and `~/` is the home folder.
// Variables and commands are not expanded, and so are refused.
#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace megalith {

std::vector<std::string> read_flag_file(const Path& path);

}  // namespace megalith
