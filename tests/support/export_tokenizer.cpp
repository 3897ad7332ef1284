// Shows what the commands take from a tokenizer, so that its tests need not train a model: the
// files of `megalith export`, and on standard output its roles and the texts of some ids.
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "config/flags/files.h"
#include "text/tokenizers/tokenizer_export.h"

namespace megalith {
namespace {

Json describe(const Tokenizer& tokenizer, const Json& id_lists) {
  const TokenRoles roles = tokenizer.roles();
  const auto id = [](std::optional<int32_t> role) { return role ? Json(*role) : Json(); };
  Json texts = Json::array();
  for (const Json& ids : id_lists)
    texts.push_back(tokenizer.decode(ids.get<std::vector<int32_t>>()));
  return {{"pad", id(roles.pad)},
          {"cls", id(roles.cls)},
          {"sep", id(roles.sep)},
          {"mask", id(roles.mask)},
          {"bos", id(roles.bos)},
          {"eos", id(roles.eos)},
          {"sentinels", roles.sentinels},
          {"continues_word", roles.continues_word},
          {"texts", texts}};
}

}  // namespace
}  // namespace megalith

int main(int count, char** words) try {
  using namespace megalith;
  TokenizerSettings settings;
  Path folder;
  Path id_file;
  bool for_bert = false;
  Options options("export_tokenizer", "", "");
  add_tokenizer_flags(options, settings);
  options.add("--output", folder, "The folder to write.");
  options.add("--decode", id_file, "A JSON list of lists of ids.");
  options.toggle("--for-bert", for_bert, "Export it with BERT's marks.");
  options.parse(std::vector<std::string>(words + 1, words + count));
  // Through the form that a checkpoint stores, as an export goes.
  const auto tokenizer = load_tokenizer(load_tokenizer(settings)->files());
  if (!id_file.empty()) {
    std::puts(to_json_line(describe(*tokenizer, read_json_file(id_file))).c_str());
    return 0;
  }
  FileContents files = tokenizer->hugging_face_files();
  if (for_bert) {
    const TokenRoles roles = tokenizer->roles();
    set_exported_template(files, {{roles.cls.value()}, {roles.sep.value()}, true});
  }
  make_folder(folder);
  for (const auto& [name, bytes] : files) write_file(folder / name, bytes);
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
