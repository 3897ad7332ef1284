// Writes and scans TensorBoard's event files: tensorflow.Event messages, each framed by its length
// and checksums.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "monitor/records.h"

namespace megalith {

/// The first event of every file.
std::string version_event();

std::string scalars_event(int64_t step, std::span<const NamedValue> scalars);

/// The text is shown verbatim, not as Markdown.
std::string text_event(int64_t step, std::string_view tag, std::string_view text);

/// An event with only a step, which readers ignore. It marks the following events as belonging to
/// that iteration, even if their own steps count samples or tokens.
std::string iteration_mark(int64_t iteration);

/// How many bytes of a file come before the first mark of a later iteration.
size_t bytes_up_to(std::string_view file, int64_t iteration);

}  // namespace megalith
