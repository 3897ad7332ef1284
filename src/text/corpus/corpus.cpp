// Each thread takes the next batch of records, works on it, and waits for its turn to flush. So a
// thread holds one batch at most, and results and errors appear in the order of the input.
#include "text/corpus/corpus.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdio>
#include <exception>
#include <mutex>
#include <set>
#include <thread>

#include "base/error.h"
#include "text/corpus/record_parser.h"
#include "text/corpus/record_reader.h"

namespace megalith {
namespace {

constexpr size_t kBatchBytes = 256 * kKiB;
constexpr int64_t kMaxBadLinesNamed = 1000;

struct Batch {
  int64_t number = 0;
  std::vector<Record> records;
  std::vector<std::string> bad_lines;
  std::vector<const Record*> repaired;
  std::exception_ptr failure;
};

/// Runs `action`. What it throws replaces the batch's failure.
template <class Action>
void guard(Batch& batch, Action action) {
  try {
    action();
  } catch (...) {
    batch.failure = std::current_exception();
  }
}

class CorpusScan {
 public:
  explicit CorpusScan(const CorpusSettings& settings) : settings_(settings), reader_(settings) {}

  void work(RecordParser& parser, DocumentSink& sink) {
    while (std::optional<Batch> batch = take_batch()) {
      guard(*batch, [&] { process(*batch, parser, sink); });
      std::unique_lock lock(flush_mutex_);
      turn_changed_.wait(lock, [&] { return turn_ == batch->number || failure_; });
      if (failure_) return;
      if (!batch->failure) guard(*batch, [&] { flush(*batch, sink); });
      failure_ = batch->failure;
      ++turn_;
      turn_changed_.notify_all();
      if (failure_) return;
    }
  }

  /// Once every thread has ended: the counts, or the first failure.
  CorpusCounts finish() const {
    if (failure_) std::rethrow_exception(failure_);
    CorpusCounts counts = reader_.counts();
    counts.skipped_lines = skipped_;
    counts.repaired = repaired_;
    return counts;
  }

 private:
  std::optional<Batch> take_batch() {
    const std::scoped_lock lock(read_mutex_);
    if (is_exhausted_) return std::nullopt;
    Batch batch{.number = batches_++};
    guard(batch, [&] {
      for (size_t bytes = 0; bytes < kBatchBytes && !is_exhausted_;) {
        std::optional<Record> record = reader_.next();
        is_exhausted_ = !record;
        if (!record) break;
        bytes += record->bytes.size() + sizeof(Record);
        for (const std::string& field : record->fields) bytes += field.size();
        batch.records.push_back(std::move(*record));
      }
    });
    if (batch.failure) is_exhausted_ = true;
    return batch;
  }

  void process(Batch& batch, RecordParser& parser, DocumentSink& sink) const {
    std::vector<std::string_view> chats;
    for (const Record& record : batch.records) {
      if (record.kind == Record::Kind::kChat) chats.push_back(record.bytes);
    }
    if (!chats.empty()) sink.prepare(chats);
    for (Record& record : batch.records) {
      try {
        sink.add(parser.parse(record));
        if (parser.has_repaired()) batch.repaired.push_back(&record);
      } catch (const InputError& error) {
        const std::string problem = fmt::format("{}: {}", place(record), error.what());
        if (!settings_.skip_bad_lines) {
          const bool hits_all = dynamic_cast<const WrongFormatError*>(&error) != nullptr;
          refuse("{}{}", problem, hits_all ? "" : "; --skip-bad-lines leaves such lines out");
        }
        batch.bad_lines.push_back(problem);
      }
    }
  }

  void flush(const Batch& batch, DocumentSink& sink) {
    for (const std::string& problem : batch.bad_lines) {
      if (++skipped_ <= kMaxBadLinesNamed) note_from_any_rank("skipped " + problem);
      if (skipped_ == kMaxBadLinesNamed + 1)
        note_from_any_rank("further bad lines are counted but not listed");
    }
    for (const Record* record : batch.repaired) {
      ++repaired_;
      if (!repaired_files_.insert(record->file).second) continue;
      note_from_any_rank(
          fmt::format("warning: the document at {} has bytes that are not UTF-8, which become "
                      "U+FFFD; if the file has another encoding, convert it with iconv",
                      place(*record)));
    }
    sink.flush();
  }

  std::string place(const Record& record) const {
    return fmt::format("{}, {} {}", input_name(settings_.paths[record.file]),
                       record.is_row ? "row" : "line", record.line);
  }

  const CorpusSettings& settings_;

  std::mutex read_mutex_;
  RecordReader reader_;
  int64_t batches_ = 0;
  bool is_exhausted_ = false;

  std::mutex flush_mutex_;
  std::condition_variable turn_changed_;
  int64_t turn_ = 0;
  std::exception_ptr failure_;
  int64_t skipped_ = 0;
  int64_t repaired_ = 0;
  std::set<size_t> repaired_files_;
};

}  // namespace

CorpusCounts read_corpus(const CorpusSettings& settings, int64_t threads,
                         const std::function<std::unique_ptr<DocumentSink>()>& make_sink) {
  CorpusScan scan(settings);
  std::vector<std::jthread> workers;
  workers.reserve(threads);
  for (int64_t i = 0; i < threads; ++i) {
    workers.emplace_back([&scan, parser = std::make_unique<RecordParser>(settings.json_keys),
                          sink = make_sink()] { scan.work(*parser, *sink); });
  }
  workers.clear();
  const CorpusCounts counts = scan.finish();
  if (settings.reports_ignored_flags) report_ignored_flags(settings, counts);
  return counts;
}

void note_from_any_rank(const std::string& line) { dprintf(STDERR_FILENO, "%s\n", line.c_str()); }

void report_ignored_flags(const CorpusSettings& settings, const CorpusCounts& counts) {
  if (counts.text_files == 0 && !settings.text_flags.empty()) {
    note("no effect without plain text in --input: {}", fmt::join(settings.text_flags, " "));
  }
  if (counts.json_files + counts.parquet_files + counts.table_files == 0 && settings.names_keys) {
    note("no effect without keys or columns in --input: --json-keys");
  }
}

void refuse_empty_corpus(const CorpusSettings& settings, int64_t skipped_lines) {
  if (skipped_lines > 0) {
    refuse(
        "--input holds no text but in the {} lines that were skipped; run without "
        "--skip-bad-lines to see why",
        skipped_lines);
  }
  refuse("--input holds no text: there is none in {}{}", input_name(settings.paths.at(0)),
         settings.paths.size() > 1 ? " or the other files" : "");
}

}  // namespace megalith
