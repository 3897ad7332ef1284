// Writes the tokenizer's part of `megalith export`, so that its tests need not train a model.
#include <cstdio>

#include "base/error.h"
#include "config/tokenizer_flags.h"

int main(int count, char** words) try {
  using namespace megalith;
  TokenizerSettings settings;
  Path folder;
  Options options("export_tokenizer", "", "");
  add_tokenizer_flags(options, settings);
  options.add("--output", folder, "The folder to write.");
  options.parse(std::vector<std::string>(words + 1, words + count));
  // Through the form that a checkpoint stores, as an export goes.
  const auto tokenizer = load_tokenizer(load_tokenizer(settings)->files());
  make_folder(folder);
  for (const auto& [name, bytes] : tokenizer->hugging_face_files())
    write_file(folder / name, bytes);
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
