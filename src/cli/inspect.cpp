// megalith inspect: describes a checkpoint or a token file, and reads all of it to verify it.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/integers.h"
#include "checkpoint/manifest.h"
#include "checkpoint/save_folder.h"
#include "checkpoint/save_layout.h"
#include "cli/commands.h"
#include "config/options/options.h"
#include "data/files/token_file.h"

namespace megalith::cli {
namespace {

/// The keys keep their order, which is that of the text.
using Findings = nlohmann::ordered_json;

int64_t count_elements(const Json& tensors) {
  int64_t count = 0;
  for (const Json& tensor : tensors) count += shape_of(tensor).size();
  return count;
}

void inspect_checkpoint(const Path& folder, Findings& findings) {
  findings["path"] = folder.string();
  const Checkpoint checkpoint(folder);
  const Json& manifest = checkpoint.manifest();
  findings["format_version"] = manifest.at("format_version");
  findings["iteration"] = checkpoint.iteration();
  const Lineage lineage = checkpoint.lineage();
  findings["run"] = lineage.run;
  findings["parent_iteration"] = nullptr;
  if (!lineage.ancestors.empty()) findings["parent_iteration"] = lineage.ancestors.back().iteration;
  const auto take = [&](const char* key, const char* place) {
    findings[key] = manifest.value(Json::json_pointer(place), Json());
  };
  take("consumed_samples", "/training/progress/training_data/samples");
  take("consumed_tokens", "/training/progress/consumed_tokens");
  take("data_order", "/training/progress/training_data/order");
  take("seq_length", "/training/seq_length");
  findings["parameters"] = count_elements(manifest.at(kWeightsGroup));
  findings["tensors"] = manifest.at(kWeightsGroup).size();
  findings["optimizer_state"] = checkpoint.has_optimizer_state();
  take("tokenizer", "/tokenizer/type");
  int64_t bytes = 0;
  for (const Json& file : manifest.at("files")) bytes += file.at("bytes").get<int64_t>();
  findings["files"] = manifest.at("files").size();
  findings["bytes"] = bytes;
  take("model", "/model");
  take("recipe", "/training/recipe");
  findings["problems"] = checkpoint.find_damage();
}

void inspect_saved_run(const Path& path, Findings& findings) {
  findings["kind"] = "checkpoint";
  const std::optional<Path> latest = find_checkpoint(path);
  if (!latest) refuse("{} holds no iter_ folder and no {}", path.string(), kManifestFile);
  if (*latest != path) findings["iterations"] = saved_iterations(path);
  inspect_checkpoint(*latest, findings);
}

/// A file checks each entry of its index as it is used.
void walk_index(const TokenFile& file, Findings& findings) {
  for (int64_t i = 0; i < file.sequence_count(); ++i) file.length_of(i);
  int64_t longest = 0;
  int64_t empty = 0;
  for (int64_t i = 0; i < file.document_count(); ++i) {
    const int64_t length = file.tokens_of(file.sequences_of(i)).count;
    longest = std::max(longest, length);
    if (length == 0) ++empty;
  }
  findings["longest_document"] = longest;
  findings["empty_documents"] = empty;
}

void walk_tokens(const TokenFile& file, int64_t vocabulary, Findings& findings) {
  std::vector<int64_t> ids;
  int64_t largest = -1;
  for (int64_t first = 0; first < file.token_count(); first += std::ssize(ids)) {
    ids.resize(std::min(64 * kKiB, file.token_count() - first));
    file.read(first, ids, vocabulary);
    largest = std::max(largest, std::ranges::max(ids));
  }
  if (largest >= 0) findings["largest_id"] = largest;
}

void inspect_tokens(const Path& path, std::optional<int64_t> vocabulary, Findings& findings) {
  findings["kind"] = "tokens";
  findings["path"] = path.string();
  const TokenFile file(path);
  findings["documents"] = file.document_count();
  findings["sequences"] = file.sequence_count();
  findings["tokens"] = file.token_count();
  findings["bytes_per_token"] = file.token_bytes();
  findings["fingerprint"] = to_hex(file.fingerprint());
  if (const auto& stamp = file.stamp()) {
    findings["tokenizer"] = stamp->fingerprint;
    findings["vocabulary"] = stamp->vocabulary_size;
    if (stamp->eod) findings["eod"] = *stamp->eod;
    if (!vocabulary) vocabulary = stamp->vocabulary_size;
  }
  findings["warnings"] = file.warnings();
  walk_index(file, findings);
  walk_tokens(file, vocabulary.value_or(std::numeric_limits<int32_t>::max()), findings);
}

std::string text_of(const Findings& value) {
  if (value.is_null()) return "none";
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array()) return value.dump();
  std::vector<std::string> items;
  for (const Findings& item : value) items.push_back(text_of(item));
  return items.empty() ? "none" : fmt::to_string(fmt::join(items, ", "));
}

void print_text(const Findings& findings, size_t indent = 0) {
  constexpr size_t kKeyWidth = 24;
  for (const auto& [key, value] : findings.items()) {
    if (key == "problems") continue;  // They go to standard error.
    std::string label = std::string(indent, ' ') + key;
    std::ranges::replace(label, '_', ' ');
    if (value.is_object()) {
      fmt::print("{}\n", label);
      print_text(value, indent + 2);
    } else {
      fmt::print("{:<{}} {}\n", label, kKeyWidth, text_of(value));
    }
  }
}

}  // namespace

void run_inspect(Arguments arguments) {
  Options options(
      "inspect",
      "Describes a checkpoint, the latest of a --save folder, or a token file, and reads "
      "all of it to verify it. Damage is named by file, with exit status 2.",
      "megalith inspect checkpoints/iter_0000200");
  Path path;
  std::optional<int64_t> vocabulary;
  bool as_json = false;
  options.add("--load", path, "What to inspect; the flag itself may be left out.");
  options.take_bare_words("--load");
  options.add("--vocab-size", vocabulary, kPositive,
              "A token file's ids must be below this. Default: what its tokenizer had, if known.");
  options.toggle("--json", as_json, "Print one JSON object.");
  options.parse(arguments);
  if (path.empty()) refuse("inspect needs the path of a checkpoint or a token file");
  if (path.filename() == kManifestFile) path = std::filesystem::absolute(path).parent_path();

  Findings findings;
  std::error_code ignored;
  try {
    if (std::filesystem::is_directory(path, ignored) &&
        !std::filesystem::exists(index_path(path), ignored)) {
      options.report_idle({"--vocab-size"}, "for a checkpoint");
      inspect_saved_run(path, findings);
    } else {
      inspect_tokens(path, vocabulary, findings);
    }
  } catch (const InputError& error) {
    findings["problems"].push_back(error.what());
  }
  findings.emplace("problems", Findings::array());
  const auto problems = findings["problems"].get<std::vector<std::string>>();
  findings["ok"] = problems.empty();
  if (as_json) {
    fmt::print("{}\n", to_json_line(Json(findings)));
  } else if (problems.empty() || findings.contains("iteration") || findings.contains("tokens")) {
    print_text(findings);
  }
  if (!problems.empty()) refuse("{}", fmt::join(problems, "\n"));
}

}  // namespace megalith::cli
