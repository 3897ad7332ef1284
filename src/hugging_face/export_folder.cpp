#include "hugging_face/export_folder.h"

#include <fnmatch.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "hugging_face/config_fields.h"
#include "hugging_face/generation_config.h"
#include "hugging_face/weight_files.h"
#include "text/tokenizers/chat_templates.h"

namespace megalith {
namespace {

namespace fs = std::filesystem;

/// The name of a draft inside a folder that exists. Such a folder may be a mount point or a working
/// directory, so it is filled and not replaced.
constexpr const char* kInnerDraft = "export";

constexpr const char* kAdapterListFile = "megalith_files.json";

/// What transformers would read beside config.json, and must not find of an earlier model.
constexpr const char* kModelFilePatterns[] = {kAdapterConfigFile,
                                              kAdapterWeightsFile,
                                              kGenerationConfigFile,
                                              kWeightsFile,
                                              kWeightsIndexFile,
                                              "model-[0-9]*-of-[0-9]*.safetensors",
                                              "tokenizer.json",
                                              "tokenizer.model",
                                              "tokenizer_config.json",
                                              "tokenization_exported.py",
                                              "special_tokens_map.json",
                                              "added_tokens.json",
                                              "vocab.json",
                                              "vocab.txt",
                                              "merges.txt",
                                              "spiece.model",
                                              "chat_template.jinja",
                                              "additional_chat_templates/*.jinja"};

/// The paths, within the folder, of the files that match those patterns.
std::set<std::string> model_files_in(const Path& folder) {
  std::set<std::string> names;
  std::error_code ignored;
  for (const Path part : {"", kChatTemplateFolder}) {
    for (const Path& file : fs::directory_iterator(folder / part, ignored)) {
      const std::string name = part / file.filename();
      const auto matches = [&](const char* glob) { return fnmatch(glob, name.c_str(), 0) == 0; };
      if (std::ranges::any_of(kModelFilePatterns, matches)) names.insert(name);
    }
  }
  return names;
}

/// transformers keeps our list when it saves a model that it loaded, but adds its version. So does
/// PEFT in the folder of an adapter.
bool is_earlier_export(const Path& folder) {
  try {
    const auto read = [&](const char* name) {
      return parse_json(read_settings_file(folder / name), "");
    };
    const bool is_adapter = !is_present(folder / kModelConfigFile);
    if (is_adapter && read(kAdapterConfigFile).contains("peft_version")) return false;
    const Json config = read(is_adapter ? kAdapterListFile : kModelConfigFile);
    return !config.contains("transformers_version") &&
           std::ranges::includes(config.at(kExportedFilesKey).get<std::set<std::string>>(),
                                 model_files_in(folder));
  } catch (const InputError&) {
    return false;
  } catch (const Json::exception&) {
    return false;
  }
}

Path claim_export_folder(const OutputPlace& place) {
  remove_stale_temp_files(place.path / kInnerDraft);
  return claim_output(place, FolderKind{"an empty folder or an earlier export", is_earlier_export});
}

/// The old config is removed first and the new one arrives last, so that a mixture of the two
/// models never loads.
void replace_model_files(const Path& draft, const Path& output, const char* list_file) {
  fs::remove(output / kModelConfigFile);
  fs::remove(output / kAdapterListFile);
  for (const std::string& name : model_files_in(output)) fs::remove(output / name);
  for (const std::string& name : model_files_in(draft)) {
    make_folder((output / name).parent_path());
    fs::rename(draft / name, output / name);
  }
  fs::rename(draft / list_file, output / list_file);
}

}  // namespace

ExportFolder::ExportFolder(const OutputPlace& place)
    : output_(claim_export_folder(place)),
      exists_(fs::exists(output_)),
      draft_(temp_path_of(exists_ ? output_ / kInnerDraft : output_)) {}

void ExportFolder::commit(Json config) const { commit_with(std::move(config), kModelConfigFile); }

void ExportFolder::commit_adapter() const { commit_with(Json::object(), kAdapterListFile); }

void ExportFolder::commit_with(Json list, const char* list_file) const {
  const std::set<std::string> names = model_files_in(draft());
  for (const fs::directory_entry& entry : fs::directory_iterator(draft())) {
    expect(entry.is_directory() || names.contains(entry.path().filename()),
           "an export writes only files that the next one replaces");
  }
  list[kExportedFilesKey] = names;
  write_file(draft() / list_file, to_json_text(list));
  if (!exists_) return draft_.commit_as(output_);
  publish_temp_files([&] { replace_model_files(draft(), output_, list_file); });
  sync_folder(output_);
}

}  // namespace megalith
