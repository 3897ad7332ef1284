// Repairs the index that Megatron-DeepSpeed's --append-eod writes. Each document's EOD token is in
// the .bin file but not in the lengths, so document j is read j tokens too early.
#include "data/files/token_file_writer.h"

#include "base/error.h"
#include "data/files/token_file.h"
#include "data/files/token_outputs.h"

namespace megalith {
namespace {

[[noreturn]] void refuse_repair(const TokenFile& file, std::string_view reason) {
  refuse(
      "cannot repair {}: {}, so this is not the defect of --append-eod; preprocess the text again",
      file.prefix().string(), reason);
}

/// Lists each document with one more token, which must be the same in all. Returns their number.
int64_t list_with_end_tokens(const TokenFile& file, const MappedFile& tokens, IndexWriter& index) {
  constexpr int64_t kDocumentsInMemory = 1 << 14;
  const int64_t width = file.token_bytes();
  std::string end_token;
  int64_t added = 0;
  for (int64_t document = 0; document < file.document_count(); ++document) {
    const Extent sequences = file.sequences_of(document);
    for (int64_t sequence = sequences.first; sequence < sequences.end(); ++sequence) {
      const bool is_last = sequence + 1 == sequences.end();
      index.add_sequence(file.length_of(sequence) + (is_last ? 1 : 0));
    }
    index.end_document();
    if (sequences.count == 0) continue;
    const int64_t end = index.token_count() * width;
    if (end > std::ssize(tokens.bytes())) refuse_repair(file, "it lacks a token for each document");
    const std::string_view last = tokens.bytes().substr(end - width, width);
    if (added++ == 0) end_token = last;
    if (last != end_token) {
      refuse_repair(
          file, fmt::format("document {} would end with another token than the first", document));
    }
    if (added % kDocumentsInMemory == 0) tokens.release_pages();
  }
  if (index.token_count() * width != std::ssize(tokens.bytes())) {
    refuse_repair(file, "it has more than one unlisted token for each document");
  }
  return added;
}

}  // namespace

std::string repair_index(const Path& prefix, bool overwrites) {
  const TokenFile file(prefix);
  const Path path = index_path(file.prefix());
  const MappedFile tokens(tokens_path(file.prefix()));
  if (std::ssize(tokens.bytes()) == file.token_count() * file.token_bytes()) {
    return fmt::format("{} lists every token and needs no repair\n", path.string());
  }
  const std::string kept = path.string() + ".unrepaired";
  if (!overwrites) check_index_replaceable(kept);
  IndexWriter index(path, file.token_type());
  const int64_t added = list_with_end_tokens(file, tokens, index);
  write_file(kept, MappedFile(path).bytes());
  index.join().commit();
  return fmt::format(
      "repaired {}: it now counts the end tokens of {} documents; the old index is {}\n",
      path.string(), added, kept);
}

}  // namespace megalith
