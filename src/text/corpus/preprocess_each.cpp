// Preprocessing for a corpus of many files: an output for each input, made by any number of
// processes, and a data list of them all. Beside each output lies a record of what it was made
// from, so a job that was stopped continues with the files that it had not finished.
#include "text/corpus/preprocess.h"

#include <algorithm>
#include <cctype>
#include <iomanip>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/hash.h"
#include "base/output.h"
#include "base/temp_files.h"
#include "text/corpus/file_job.h"
#include "text/utf8.h"

namespace megalith {
namespace {

/// By the number of the input.
using Results = std::map<size_t, PreprocessCounts>;

Path full_path(const Path& path) { return std::filesystem::absolute(path).lexically_normal(); }

/// One word of a data list, which ends at white space and, in Megatron, at ".bin".
std::string plain_word(std::string name) {
  std::ranges::replace_if(
      name, [](uint8_t byte) { return byte == '.' || std::isspace(byte) != 0; }, '_');
  return name;
}

std::string folder_name(const std::string& input) {
  const std::string name = plain_word(full_path(input).parent_path().filename());
  return name.empty() ? "corpus" : name;
}

/// Each input's file name. Duplicates are prefixed with their folder's name, and then with a hash.
std::vector<std::string> output_names(const std::vector<std::string>& inputs) {
  std::vector<std::string> names;
  std::set<Path> seen;
  for (const std::string& input : inputs) {
    if (!seen.insert(full_path(input)).second) refuse("--input names {} twice", input);
    names.push_back(plain_word(decompressed_name(input).stem()));
  }
  const auto tell_apart = [&](const auto& prefix_of) {
    const std::multiset<std::string> taken(names.begin(), names.end());
    for (size_t i = 0; i < names.size(); ++i) {
      if (taken.count(names[i]) > 1) names[i].insert(0, prefix_of(inputs[i]) + "_");
    }
  };
  tell_apart(folder_name);
  tell_apart(
      [](const std::string& input) { return to_hex(hash_bytes(full_path(input).string())); });
  return names;
}

/// The list has full paths, so that it works from any folder.
Path listed_prefix(const Path& prefix) {
  Path path = std::filesystem::absolute(prefix);
  if (path.string().find_first_of("\r\n") != std::string::npos) {
    refuse("a data list cannot name --output-prefix {}, which has a line end; choose another",
           path.string());
  }
  return path;
}

/// Quotes only if necessary, since Megatron cannot read quotes.
std::string list_field(const std::string& text) {
  if (text.find_first_of(" \t\v\f#\"") == std::string::npos) return text;
  std::ostringstream field;
  field << std::quoted(text);
  return field.str();
}

/// Whether the text is a list as write_lists() makes it, with one of the token files in `names`.
bool lists_any_of(std::string_view text, const std::set<Path>& names) {
  bool has_name = false;
  while (!text.empty()) {
    std::istringstream line{std::string(take_line(text))};
    int64_t tokens = 0;
    std::string prefix;
    std::string corpus;
    if (!(line >> tokens) || line.get() != ' ') return false;
    if (!(line >> std::quoted(prefix) >> std::quoted(corpus)) || line.peek() != EOF) return false;
    has_name |= names.contains(Path(prefix).filename());
  }
  return has_name;
}

class CorpusJob {
 public:
  CorpusJob(PreprocessSettings settings, const Tokenizer& tokenizer)
      : settings_(std::move(settings)), tokenizer_(tokenizer) {
    inputs_.swap(settings_.corpus.paths);
    const std::vector<std::string> names = output_names(inputs_);
    const uint64_t settings_hash = hash_settings(settings_, tokenizer);
    settings_.output_prefix = listed_prefix(settings_.output_prefix);
    const std::string start =
        settings_.output_prefix.string() + (settings_.output_prefix.has_filename() ? "_" : "");
    for (size_t i = 0; i < inputs_.size(); ++i)
      files_.emplace_back(settings_, inputs_[i], start + names[i], settings_hash);
  }

  /// Checks every output too, so that none is refused after hours of work.
  Results find_finished(Share own) const {
    Results results;
    const Extent part = own.of(std::ssize(files_));
    for (int64_t i = part.first; i < part.end(); ++i) {
      files_[i].check_outputs();
      if (const auto counts = files_[i].finished()) results[i] = *counts;
    }
    if (own.index == 0) check_lists();
    return results;
  }

  Results run(Share own, const Results& finished) const {
    const std::vector<size_t> share = share_of(own, finished);
    remove_temp_files(share);
    Results results;
    for (const size_t i : share) {
      results[i] = files_[i].run(tokenizer_);
      note_from_any_rank("finished " + inputs_[i]);
    }
    return results;
  }

  /// Returns a summary.
  std::string write_lists(const Results& results) const {
    PreprocessCounts total{.outputs = std::vector<TokenCounts>(settings_.corpus.json_keys.size())};
    for (const auto& [i, counts] : results) total += counts;
    if (!total.has_tokens()) refuse_empty_corpus({.paths = inputs_}, total.input.skipped_lines);
    report_ignored_flags(settings_.corpus, total.input);
    std::string summary = total.input.summary();
    for (size_t key = 0; key < total.outputs.size(); ++key) {
      const std::string& name = settings_.corpus.json_keys[key];
      std::string lines;
      for (const auto& [i, counts] : results) {
        if (counts.outputs[key].tokens == 0) continue;
        lines += fmt::format("{} {} {}\n", counts.outputs[key].tokens,
                             list_field(token_prefix(files_[i].settings(), name)),
                             list_field(folder_name(inputs_[i])));
      }
      const std::string path = list_path(name);
      write_file(path, lines);
      summary += fmt::format("wrote {} for --data-file-list: {} files, {}\n", path,
                             std::ranges::count(lines, '\n'), total.outputs[key].summary());
    }
    return summary;
  }

 private:
  std::string list_path(const std::string& key) const {
    return token_prefix(settings_, key).string() + "_list.txt";
  }

  /// A pattern such as *.txt matches the list of an earlier run, which must not be tokenized.
  void check_lists() const {
    const std::vector<Path> inputs(inputs_.begin(), inputs_.end());
    for (const std::string& key : settings_.corpus.json_keys) {
      std::set<Path> names;
      for (const FileJob& file : files_)
        names.insert(token_prefix(file.settings(), key).filename());
      check_output({"the output", list_path(key), settings_.overwrites, inputs},
                   {"the data list that --per-file wrote for these inputs",
                    [&](std::string_view text) { return lists_any_of(text, names); }});
    }
  }

  /// Greedy balancing: the largest remaining file goes to the process with the fewest bytes.
  std::vector<size_t> share_of(Share own, const Results& finished) const {
    std::multimap<int64_t, size_t, std::greater<>> by_size;
    for (size_t i = 0; i < files_.size(); ++i) {
      if (!finished.contains(i)) by_size.emplace(files_[i].input_bytes(), i);
    }
    std::vector<int64_t> loads(own.parts);
    std::vector<size_t> share;
    for (const auto& [bytes, i] : by_size) {
      const auto lightest = std::ranges::min_element(loads);
      *lightest += bytes;
      if (lightest - loads.begin() == own.index) share.push_back(i);
    }
    std::ranges::sort(share);
    return share;
  }

  /// A job that was killed leaves temporary files as large as its outputs.
  void remove_temp_files(const std::vector<size_t>& share) const {
    std::vector<std::string> starts;
    for (const size_t i : share) {
      for (const std::string& key : settings_.corpus.json_keys) {
        starts.push_back(token_prefix(files_[i].settings(), key).filename().string() + '.');
      }
    }
    std::error_code ignored;
    const Path folder = std::filesystem::absolute(settings_.output_prefix).parent_path();
    for (const Path& path : std::filesystem::directory_iterator(folder, ignored)) {
      const auto is_start = [&](const std::string& start) {
        return path.filename().string().starts_with(start);
      };
      if (temp_file_owner(path) && std::ranges::any_of(starts, is_start)) {
        std::filesystem::remove(path, ignored);
      }
    }
  }

  PreprocessSettings settings_;  // Without the inputs, of which there may be very many.
  const Tokenizer& tokenizer_;
  std::vector<std::string> inputs_;
  std::vector<FileJob> files_;
};

Results gather(const WorkerGroup& workers, const std::function<Results()>& work) {
  Results results;
  for (const std::string& text : workers.gather([&] { return to_json_line(work()); })) {
    results.merge(parse_json(text, "a rank's counts").get<Results>());
  }
  return results;
}

}  // namespace

std::string preprocess_each(const PreprocessSettings& settings, const Tokenizer& tokenizer,
                            const WorkerGroup& workers) {
  const CorpusJob job(settings, tokenizer);
  Results results = gather(workers, [&] { return job.find_finished(workers.own); });
  const size_t finished = results.size();
  results.merge(gather(workers, [&] { return job.run(workers.own, results); }));
  if (workers.own.index > 0) return "";
  return fmt::format("inputs: {} = {} preprocessed + {} already finished\n{}", results.size(),
                     results.size() - finished, finished, job.write_lists(results));
}

}  // namespace megalith
