// A token file with a new modification time and the same size and probes. `touch -m` leaves it so,
// and so does a small write, so the job stops reading it, but a run only pauses.
#pragma once

#include <exception>
#include <string_view>

namespace megalith {

/// Part of the error's message, which is what the other ranks learn of it.
inline constexpr std::string_view kTouchedFileWords =
    "was touched or written to while this job was reading it";

inline bool is_about_touched_file(const std::exception& error) {
  return std::string_view(error.what()).find(kTouchedFileWords) != std::string_view::npos;
}

}  // namespace megalith
