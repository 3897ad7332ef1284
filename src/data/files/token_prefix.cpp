// From a path that the user gave as token data to the prefix of its two files.
#include "data/files/token_file.h"

#include <cstring>
#include <map>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "data/files/token_format.h"

namespace megalith {
namespace {

// llm.c and modded-nanogpt put 1,024 bytes before the ids, which begin with one of these.
constexpr int32_t kShardOf16Bits = 20240520;
constexpr int32_t kShardOf32Bits = 20240801;

/// What `preprocess` makes of an --output-prefix.
Path document_prefix(const Path& stem) { return stem.string() + "_text_document"; }

Path without_extensions(Path path) {
  if (path.extension() == ".gz" || path.extension() == ".zst") path.replace_extension();
  return path.replace_extension();
}

[[noreturn]] void refuse_folder(const Path& folder) {
  std::set<Path> indexes;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".idx") indexes.insert(entry.path());
  }
  if (indexes.empty()) {
    refuse("{} is a folder, and holds no token file; make one with `megalith preprocess`",
           folder.string());
  }
  refuse("{} is a folder; give the prefixes of its token files, such as {}", folder.string(),
         Path(*indexes.begin()).replace_extension().string());
}

[[noreturn]] void refuse_text(const Path& path) {
  const std::map<Path, const char*> kinds = {
      {".jsonl", "JSON Lines text"}, {".json", "JSON text"},       {".txt", "plain text"},
      {".csv", "a table of text"},   {".tsv", "a table of text"},  {".parquet", "Parquet"},
      {".gz", "a compressed file"},  {".zst", "a compressed file"}};
  const auto kind = kinds.find(path.extension());
  const Path stem = without_extensions(path);
  const std::string fault =
      fmt::format("{} is {}not a token file", path.string(),
                  kind == kinds.end() ? "" : std::string(kind->second) + ", ");
  const Path tokens = document_prefix(stem);
  if (is_present(index_path(tokens))) refuse("{}; did you mean {}?", fault, tokens.string());
  refuse(
      "{}. To tokenize text, run `megalith preprocess --input {} --output-prefix {} --append-eod` "
      "with your tokenizer's flags, and then give {}{}",
      fault, shell_quote(path.string()), shell_quote(stem.string()), tokens.string(),
      path.extension() == ".txt" ? ". A list of token files goes to --data-file-list" : "");
}

[[noreturn]] void refuse_bare_ids(const Path& prefix) {
  const Path path = tokens_path(prefix);
  const MappedFile file(path);
  int32_t magic = 0;
  if (file.bytes().size() >= sizeof magic) std::memcpy(&magic, file.bytes().data(), sizeof magic);
  const bool is_shard = magic == kShardOf16Bits || magic == kShardOf32Bits;
  const std::string fault =
      is_shard
          ? fmt::format("{} is a shard of llm.c's, not a token file of Megatron's", path.string())
          : fmt::format(
                "{} has no index, {}. If Megatron or `megalith preprocess` wrote it, "
                "copy the index too, or preprocess the text again. If nanoGPT did, it "
                "holds bare 16-bit ids",
                path.string(), index_path(prefix).string());
  const std::string lines = shell_quote(prefix.string() + "_ids.jsonl");
  refuse(
      "{0}. Convert it with `od -An -v -w65536 -tu{1}{2} {3} | sed 's/.*/{{\"text\": \"&\"}}/' > "
      "{4} && megalith preprocess --input {4} --output-prefix {5} --tokenizer-type NullTokenizer "
      "--vocab-size EOD`, where EOD is the largest id (50256 for GPT-2), and then give {6}",
      fault, magic == kShardOf32Bits ? 4 : 2, is_shard ? " -j1024" : "", shell_quote(path.string()),
      lines, shell_quote(prefix.string()), document_prefix(prefix).string());
}

}  // namespace

Path find_token_prefix(const Path& given) {
  if (is_present(index_path(given))) return given;
  Path prefix = without_token_extension(given);
  if (is_present(index_path(prefix))) return prefix;
  for (const Path& whole :
       {document_prefix(prefix), Path(prefix.string() + "_messages_document")}) {
    if (!is_present(index_path(whole))) continue;
    refuse("there is no {}; did you mean {}?", index_path(prefix).string(), whole.string());
  }
  if (is_present(tokens_path(prefix))) refuse_bare_ids(prefix);
  if (std::error_code ignored; std::filesystem::is_directory(given, ignored)) refuse_folder(given);
  if (is_present(given)) refuse_text(given);
  return prefix;
}

}  // namespace megalith
