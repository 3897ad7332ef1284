#include "train/settings_file.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/output.h"

namespace megalith {
namespace {

std::string titled_rule(std::string_view title) { return fmt::format("{:-^59}\n", title); }

bool is_settings_file(std::string_view contents) {
  return contents.starts_with(titled_rule(" arguments "));
}

}  // namespace

std::string settings_text(const std::vector<Setting>& settings) {
  std::string text = titled_rule(" arguments ");
  for (const auto& [name, value, source] : settings) {
    if (to_text(value).empty() || (value == SettingValue(false) && source == "default")) continue;
    text += fmt::format("  {:.<48} {}  [{}]\n", name + " ", to_text(value), source);
  }
  return text + titled_rule(" end of arguments ");
}

void write_settings_file(const Path& save_folder, const std::vector<Setting>& settings) {
  const Path path = save_folder / kSettingsFileName;
  try {
    write_file(claim_output({"--save", path}, FileKind{"a list of settings", is_settings_file}),
               settings_text(settings));
  } catch (const InputError&) {
    note("warning: {} is not a list of settings, so it is left as it is", path.string());
  } catch (const Error& error) {
    note("warning: {}", error.what());
  }
}

}  // namespace megalith
