#include "text/tokenizers/hub_cache.h"

#include <utility>

#include "base/environment.h"
#include "base/error.h"
#include "base/settings_file.h"
#include "text/utf8.h"

namespace megalith {

Path hub_cache_folder() {
  for (const auto& [name, below] : {std::pair{"HF_HUB_CACHE", ""},
                                    {"HUGGINGFACE_HUB_CACHE", ""},
                                    {"HF_HOME", "hub"},
                                    {"XDG_CACHE_HOME", "huggingface/hub"}}) {
    std::string folder(text_in(name));
    if (folder.starts_with("~/")) folder.replace(0, 1, text_in("HOME"));
    if (!folder.empty()) return Path(folder) / below;
  }
  return Path(text_in("HOME")) / ".cache/huggingface/hub";
}

std::optional<Path> find_in_hub_cache(const std::string& name) {
  const Path model = hub_cache_folder() / ("models--" + replace_all(name, "/", "--"));
  std::error_code ignored;
  if (!std::filesystem::exists(model / "refs/main", ignored)) return std::nullopt;
  const std::string commit = repair_utf8(read_settings_file(model / "refs/main"));
  if (commit.find_first_of("./") != std::string::npos) {
    refuse("{} must hold the hash of a commit", (model / "refs/main").string());
  }
  const Path snapshot = model / "snapshots" / trim_end(commit);
  return std::filesystem::is_directory(snapshot, ignored) ? std::optional(snapshot) : std::nullopt;
}

}  // namespace megalith
