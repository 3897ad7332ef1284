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
#include "config/flags/files.h"
#include "data/files/token_file.h"

namespace megalith::cli {
namespace {

/// The keys keep their insertion order, in which they are printed.
using Summary = nlohmann::ordered_json;

int64_t count_elements(const Json& tensors) {
  int64_t count = 0;
  for (const Json& tensor : tensors) count += shape_of(tensor).size();
  return count;
}

void inspect_checkpoint(const Path& folder, Summary& summary) {
  summary["path"] = folder.string();
  const Checkpoint checkpoint(folder);
  const Json& manifest = checkpoint.manifest();
  summary["format_version"] = manifest.at("format_version");
  summary["iteration"] = checkpoint.iteration();
  const Lineage lineage = checkpoint.lineage();
  summary["run"] = lineage.run;
  summary["parent_iteration"] = nullptr;
  if (!lineage.ancestors.empty()) summary["parent_iteration"] = lineage.ancestors.back().iteration;
  const auto take = [&](const char* key, const char* place) {
    summary[key] = manifest.value(Json::json_pointer(place), Json());
  };
  take("consumed_samples", "/training/progress/training_data/samples");
  take("consumed_tokens", "/training/progress/consumed_tokens");
  take("data_order", "/training/progress/training_data/order");
  take("seq_length", "/training/seq_length");
  summary["parameters"] = count_elements(manifest.at(kWeightsGroup));
  summary["tensors"] = manifest.at(kWeightsGroup).size();
  summary["optimizer_state"] = checkpoint.has_optimizer_state();
  take("tokenizer", "/tokenizer/type");
  int64_t files = 0;
  int64_t bytes = 0;
  checkpoint.visit_files({}, [&](const StoredPart& holder, const std::string& name) {
    ++files;
    bytes += std::min(holder.bytes_of(name), kMaxCount - bytes);
  });
  summary["files"] = files;
  summary["bytes"] = bytes;
  take("model", "/model");
  take("recipe", "/training/recipe");
  summary["problems"] = checkpoint.find_damage();
}

void inspect_saved_run(const Path& path, Summary& summary) {
  summary["kind"] = "checkpoint";
  const std::optional<Path> latest = find_checkpoint(path);
  if (!latest) refuse("{} holds no iter_ folder and no {}", path.string(), kManifestFile);
  if (*latest != path) summary["iterations"] = saved_iterations(path);
  inspect_checkpoint(*latest, summary);
}

/// TokenFile validates each index entry when it is accessed.
void walk_index(const TokenFile& file, Summary& summary) {
  for (int64_t i = 0; i < file.sequence_count(); ++i) file.length_of(i);
  int64_t longest = 0;
  int64_t empty = 0;
  for (int64_t i = 0; i < file.document_count(); ++i) {
    const int64_t length = file.tokens_of(file.sequences_of(i)).count;
    longest = std::max(longest, length);
    if (length == 0) ++empty;
  }
  summary["longest_document"] = longest;
  summary["empty_documents"] = empty;
}

void walk_tokens(const TokenFile& file, int64_t vocabulary, Summary& summary) {
  std::vector<int64_t> ids;
  int64_t largest = -1;
  for (int64_t first = 0; first < file.token_count(); first += std::ssize(ids)) {
    ids.resize(std::min(64 * kKiB, file.token_count() - first));
    file.read(first, ids, vocabulary);
    largest = std::max(largest, std::ranges::max(ids));
  }
  if (largest >= 0) summary["largest_id"] = largest;
}

void inspect_tokens(const Path& path, std::optional<int64_t> vocabulary, Summary& summary) {
  summary["kind"] = "tokens";
  summary["path"] = path.string();
  const TokenFile file(path);
  summary["documents"] = file.document_count();
  summary["sequences"] = file.sequence_count();
  summary["tokens"] = file.token_count();
  summary["bytes_per_token"] = file.token_bytes();
  summary["fingerprint"] = to_hex(file.fingerprint());
  if (const auto& stamp = file.stamp()) {
    summary["tokenizer"] = stamp->fingerprint;
    summary["vocabulary"] = stamp->vocabulary_size;
    if (stamp->eod) summary["eod"] = *stamp->eod;
    if (!vocabulary) vocabulary = stamp->vocabulary_size;
  }
  if (const TokenFile* mask = file.loss_mask()) summary["loss_mask"] = mask->prefix().string();
  summary["warnings"] = file.warnings();
  walk_index(file, summary);
  walk_tokens(file, vocabulary.value_or(std::numeric_limits<int32_t>::max()), summary);
}

std::string text_of(const Summary& value) {
  if (value.is_null()) return "none";
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array()) return value.dump();
  std::vector<std::string> items;
  for (const Summary& item : value) items.push_back(text_of(item));
  return items.empty() ? "none" : fmt::to_string(fmt::join(items, ", "));
}

void print_text(const Summary& summary, size_t indent = 0) {
  constexpr size_t kKeyWidth = 24;
  for (const auto& [key, value] : summary.items()) {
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
      "Describes and verifies a checkpoint, the latest checkpoint in a --save folder, or a token "
      "file. If a file is corrupt, it names the file and exits with status 2.",
      "megalith inspect checkpoints/iter_0000200");
  Path path;
  std::optional<int64_t> vocabulary;
  bool as_json = false;
  options.add(
      "--load", path,
      "The checkpoint, --save folder or token file. The path may also be given without the flag.");
  options.take_positional("--load");
  add_load_tag_flag(options, path);
  options.add("--vocab-size", vocabulary, kPositive,
              "Checks that all token ids are below this. Default: the size of the file's "
              "tokenizer, if known.");
  options.toggle("--json", as_json, "Prints one JSON object.");
  options.parse(arguments);
  if (path.empty()) refuse("inspect needs the path of a checkpoint or a token file");
  if (path.filename() == kManifestFile) path = std::filesystem::absolute(path).parent_path();

  Summary summary;
  std::error_code ignored;
  try {
    if (std::filesystem::is_directory(path, ignored) && !is_present(index_path(path))) {
      options.report_ignored({"--vocab-size"}, "for a checkpoint");
      inspect_saved_run(path, summary);
    } else {
      inspect_tokens(path, vocabulary, summary);
    }
  } catch (const InputError& error) {
    summary["problems"].push_back(error.what());
  }
  summary.emplace("problems", Summary::array());
  const auto problems = summary["problems"].get<std::vector<std::string>>();
  summary["ok"] = problems.empty();
  if (as_json) {
    fmt::print("{}\n", to_json_line(Json(summary)));
  } else if (problems.empty() || summary.contains("iteration") || summary.contains("tokens")) {
    print_text(summary);
  }
  if (!problems.empty()) refuse("{}", fmt::join(problems, "\n"));
}

}  // namespace megalith::cli
