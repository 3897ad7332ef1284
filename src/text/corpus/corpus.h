// Streams the documents of the input files through many threads, in memory that does not grow with
// the text. What comes out, and which error, does not depend on their number.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/integers.h"
#include "text/corpus/counts.h"

namespace megalith {

/// Detected from the name and contents of a file, unless it is given.
enum class InputFormat { kAuto, kJsonLines, kText, kParquet, kSmiles, kTable };

/// The name without the extension of gzip or zstd.
Path decompressed_name(const Path& path);

/// kAuto if the name does not tell.
InputFormat format_by_name(const Path& path);

/// `start` is the beginning of the decompressed text. A table with any name is recognized by `keys`
/// in its header. Refuses a binary file of unknown format.
InputFormat detect_format(const std::string& path, std::string_view start,
                          const std::vector<std::string>& keys);

/// Expands each argument that contains *, ?, [...] or {a,b}, and is not itself a file name, to its
/// matches in byte order. `**/` matches any number of folders. Refuses a pattern without a match.
std::vector<std::string> expand_patterns(const std::vector<std::string>& arguments);

/// What a document of plain text is, unless a separator is given.
enum class TextUnit { kParagraph, kLine, kFile };

struct CorpusSettings {
  std::vector<std::string> paths;
  InputFormat format = InputFormat::kAuto;
  bool text_is_smiles = false;  ///< Whether kAuto takes plain text for molecules.
  std::vector<std::string> json_keys = {"text"};
  bool skip_bad_lines = false;
  TextUnit text_unit = TextUnit::kParagraph;
  std::string separator;
  int64_t max_document_bytes = kMiB;
  bool names_keys = false;              ///< Whether --json-keys was given.
  std::vector<std::string> text_flags;  ///< Those given that only plain text reads.
  bool reports_ignored_flags = true;
  bool is_chat = false;  ///< A document is then the text of a JSON object, which is not checked.
  std::string chat_key;  ///< The key of its messages, if the user names one.
};

/// For each key, the valid UTF-8 of its string or of each string in its list.
using Document = std::vector<std::vector<std::string_view>>;

/// One thread's share of the work on a corpus, which comes in batches.
class DocumentSink {
 public:
  virtual ~DocumentSink() = default;

  /// For chats, shows the documents of a batch before they are added one by one.
  virtual void prepare(std::span<const std::string_view> /*objects*/) {}

  /// Runs concurrently with other threads. To reject the line, keep nothing of it and call
  /// refuse().
  virtual void add(const Document& document) = 0;

  /// Runs after each batch: on one thread at a time, in the order of the input.
  virtual void flush() = 0;
};

/// A bad line is refused with its file and number or, if the settings say so, named on standard
/// error and skipped.
CorpusCounts read_corpus(const CorpusSettings& settings, int64_t threads,
                         const std::function<std::unique_ptr<DocumentSink>()>& make_sink);

/// Like note(), but also shown from ranks other than 0, since each rank reads its own files.
void note_from_any_rank(const std::string& line);

/// Names the flags that were given for a format that none of the files has.
void report_ignored_flags(const CorpusSettings& settings, const CorpusCounts& counts);

[[noreturn]] void refuse_empty_corpus(const CorpusSettings& settings, int64_t skipped_lines);

}  // namespace megalith
