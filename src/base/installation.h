// Finds what is installed around Megalith: Python, and the packages beside the wheel's own.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace megalith {

/// The interpreter for side processes: $MEGALITH_PYTHON, which the Python package sets to its own,
/// or else the python3 on the PATH.
std::string python_program();

/// The site-packages folder that this code was loaded from, if it is the Python package's.
std::optional<std::filesystem::path> own_site_packages();

/// The end of a message: why mpi_library() is empty, and what to do about it.
std::string why_there_is_no_mpi();

}  // namespace megalith
