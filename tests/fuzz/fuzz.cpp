#include "fuzz/fuzz.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <random>

#include "base/error.h"
#include "support/scratch_folder.h"

namespace megalith::fuzz {
namespace {

constexpr std::string_view kFileMark = "\n@@";

/// While it lives, the working folder is an empty one, in a folder with nothing else.
class EmptyFolder {
 public:
  EmptyFolder() {
    static const ScratchFolder scratch;
    static const bool hides_cache = setenv("HF_HUB_CACHE", scratch.path().c_str(), 1) == 0;
    expect(hides_cache, "the user's cache of models is out of reach");
    path_ = scratch / "inner";
    make_folder(path_);
    std::filesystem::current_path(path_);
  }
  EmptyFolder(const EmptyFolder&) = delete;
  EmptyFolder& operator=(const EmptyFolder&) = delete;

  ~EmptyFolder() {
    std::error_code ignored;
    std::filesystem::current_path(earlier_, ignored);
    std::filesystem::remove_all(path_, ignored);
  }

 private:
  Path earlier_ = std::filesystem::current_path();
  Path path_;
};

bool is_in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
         std::string_view("-_.\"").find(letter) != std::string_view::npos;
}

bool is_safe_name(std::string_view name) {
  if (name.starts_with("tokenizer/")) name.remove_prefix(name.find('/') + 1);
  return !name.empty() && name.size() < 64 && name[0] != '.' &&
         std::ranges::all_of(name, is_in_word);
}

}  // namespace

const std::map<std::string, Subject>& subjects() {
  static const std::map<std::string, Subject> all = {
      {"cluster", cluster_parsers()},  {"models", model_parsers()},
      {"settings", setting_parsers()}, {"text", text_parsers()},
      {"tokens", token_parsers()},     {"tokenizers", tokenizer_parsers()}};
  return all;
}

Inputs seeds_of(const Subject& subject) {
  Inputs all;
  for (const Parser& parser : subject) {
    const EmptyFolder folder;
    for (const std::string& seed : parser.seeds()) all.push_back(parser.key + seed);
  }
  return all;
}

std::string refusal_of(const Subject& subject, std::string_view input) {
  const auto parser = std::ranges::find(subject, input.empty() ? '\0' : input[0], &Parser::key);
  if (parser == subject.end()) return "no parser has this key";
  const EmptyFolder folder;
  try {
    parser->read(input.substr(1));
    return "";
  } catch (const InputError& error) {
    return error.what();
  }
}

std::string with_odd_value(std::string input, uint32_t seed) {
  // clang-format off
  constexpr auto kValues = std::to_array<const char*>({
      "0", "1", "2", "-1", "0.5", "1e-300", "1e300", "65536", "16777216", "2147483647", "4294967296",
      "2305843009213693952", "9223372036854775807", "-9223372036854775808", "18446744073709551615",
      "null", "true", "false", "\"\"", "\"x\"", "[]", "{}", "[0]"});
  // clang-format on
  if (input.size() < 2) return input;
  std::mt19937 random(seed);
  // A value is a better bet than a key, so go on to the next digit or colon.
  size_t start = input.find_first_of("0123456789:", 1 + random() % (input.size() - 1));
  start = input.find_first_not_of(": ", start);
  if (start == std::string::npos) return input;
  size_t end = start;
  while (end < input.size() && is_in_word(input[end])) ++end;
  while (start > 1 && is_in_word(input[start - 1])) --start;
  return input.replace(start, end - start, kValues.at(random() % kValues.size()));
}

std::string joined(const Files& files) {
  std::string input;
  for (const auto& [name, bytes] : files) input += fmt::format("{}{}\n{}", kFileMark, name, bytes);
  return input;
}

Files files_in(std::string_view input) {
  Files files;
  for (size_t mark = input.find(kFileMark); mark != std::string_view::npos;) {
    const size_t start = mark + kFileMark.size();
    mark = input.find(kFileMark, start);
    const std::string_view part = input.substr(start, mark - start);
    const std::string name(part.substr(0, part.find('\n')));
    if (name.size() < part.size() && is_safe_name(name)) files[name] = part.substr(name.size() + 1);
  }
  return files;
}

void put(const std::string& name, std::string_view bytes) {
  make_folder(Path(name).parent_path());
  std::ofstream(name, std::ios::binary) << bytes;
}

void put(const Files& files) {
  for (const auto& [name, bytes] : files) put(name, bytes);
}

}  // namespace megalith::fuzz
