// Token files for tests, and ways to look at what comes out of them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "data/files/token_file_writer.h"
#include "data/order/sample_stream.h"

namespace megalith {

using Ids = std::vector<int64_t>;

inline constexpr int64_t kVocabulary = 1'000'000;

inline Path golden(const std::string& name) { return Path(TEST_DATA) / "megatron" / name; }

inline Ids numbers(int64_t first, int64_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

inline Ids sorted(Ids ids) {
  std::ranges::sort(ids);
  return ids;
}

inline Ids joined(Ids first, const Ids& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Path write_documents(const Path& prefix, const std::vector<Ids>& documents,
                            const TokenizerStamp& stamp = {"test", kVocabulary}) {
  TokenFileWriter writer(prefix, stamp);
  for (const Ids& document : documents) {
    writer.append(std::vector<int32_t>(document.begin(), document.end()));
    writer.end_document();
  }
  writer.commit();
  return prefix;
}

/// Documents of the given lengths whose ids count up from `first`, so that each occurs once.
inline Path write_numbered(const Path& prefix, const Ids& lengths, int64_t first = 0) {
  std::vector<Ids> documents;
  for (const int64_t length : lengths) {
    documents.push_back(numbers(first, length));
    first += length;
  }
  return write_documents(prefix, documents);
}

template <class Value>
std::string bytes_of(const std::vector<Value>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value)};
}

/// An index made without the writer, in which each sequence is a document.
inline std::string make_index(char type_code, int64_t width, const std::vector<int32_t>& lengths) {
  const int64_t count = std::ssize(lengths);
  Ids offsets;
  int64_t offset = 0;
  for (const int32_t length : lengths) {
    offsets.push_back(offset);
    offset += length * width;
  }
  return std::string("MMIDIDX\0\0", 9) + bytes_of(Ids{1}) + type_code +
         bytes_of(Ids{count, count + 1}) + bytes_of(lengths) + bytes_of(offsets) +
         bytes_of(numbers(0, count + 1));
}

inline DataSettings settings_for(std::vector<WeightedPath> paths, int64_t seq_length) {
  return {.paths = std::move(paths),
          .seed = 1234,
          .seq_length = seq_length,
          .vocabulary_size = kVocabulary};
}

inline HostBatch take(SampleStream& stream, int64_t samples) {
  HostBatch batch;
  for (int64_t i = 0; i < samples; ++i) stream.append_next(batch);
  return batch;
}

inline HostBatch first_samples(const DataSettings& settings, int64_t samples,
                               Split split = Split::kTrain) {
  const Dataset dataset(settings);
  SampleStream stream(dataset, split);
  return take(stream, samples);
}

}  // namespace megalith
