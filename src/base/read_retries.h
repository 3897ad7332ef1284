// Tells I/O errors from bad input, and retries them. They say nothing about a file's contents, and
// are often transient on a network file system.
#pragma once

#include <functional>

namespace megalith {

bool is_permission_error(int number);

/// Whether this errno, such as EIO or ESTALE, is the file system's failure and not the path's.
bool is_io_error(int number);

/// Runs `read`, which must leave errno set when it throws, as base/files.h does. I/O errors are
/// retried for a few seconds, and then reported with this host's name.
void retry_reading(const std::function<void()>& read);

}  // namespace megalith
