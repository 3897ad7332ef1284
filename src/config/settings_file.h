// The text of a file of settings, however it was saved.
#pragma once

#include <string>

#include "base/error.h"
#include "base/files.h"
#include "base/integers.h"

namespace megalith {

/// Refuses what is plainly something else, such as a token file named by mistake.
inline std::string read_settings_file(const Path& path) {
  constexpr uintmax_t kMostMiB = 16;
  std::error_code error;
  if (const uintmax_t size = std::filesystem::file_size(path, error);
      !error && size > kMostMiB * kMiB) {
    refuse("{} has {} bytes, but a file of settings may have {} MiB", path.string(), size,
           kMostMiB);
  }
  std::string text = read_text_file(path);
  if (text.find('\0') != std::string::npos) {
    refuse("{} is not text in UTF-8, or in UTF-16 with a byte-order mark", path.string());
  }
  return text;
}

}  // namespace megalith
