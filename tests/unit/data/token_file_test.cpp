#include "data/files/token_file.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/time.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "corpora.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

using Documents = std::vector<std::vector<Ids>>;

struct GoldenFile {
  std::string source;
  std::string prefix;
  int64_t vocabulary_size;
};

const GoldenFile kGoldenFiles[] = {{"corpus_a.jsonl", "corpus_a_text_document", 1001},
                                   {"corpus_b.jsonl", "corpus_b_text_document", 65499},
                                   {"corpus_b.jsonl", "corpus_b_int32_text_document", 65500},
                                   {"corpus_c.jsonl", "corpus_c_text_sentence", 100}};

Documents read_source(const GoldenFile& file) {
  Documents documents;
  std::ifstream lines(golden(file.source));
  for (std::string line; std::getline(lines, line);) {
    const Json json = Json::parse(line);
    documents.push_back(json.contains("tokens") ? std::vector<Ids>{json["tokens"].get<Ids>()}
                                                : json["sentences"].get<std::vector<Ids>>());
  }
  return documents;
}

Documents read_documents(const TokenFile& file) {
  Documents documents(file.document_count());
  for (int64_t document = 0; document < file.document_count(); ++document) {
    const Extent sequences = file.sequences_of(document);
    for (int64_t i = sequences.first; i < sequences.end(); ++i) {
      documents[document].push_back(file.ids_of(file.tokens_of({i, 1}), kVocabulary));
    }
  }
  return documents;
}

int64_t count_files(const ScratchFolder& folder) {
  return std::distance(std::filesystem::directory_iterator(folder.path()), {});
}

class TokenFiles : public testing::Test {
 protected:
  void write_pair(const std::string& index, const std::string& tokens) const {
    std::ofstream(index_path(prefix)) << index;
    std::ofstream(tokens_path(prefix)) << tokens;
  }

  Documents read() const { return read_documents(TokenFile(prefix)); }

  const ScratchFolder folder;
  const Path prefix = folder / "corpus";
  const std::string small_index = make_index(8, 2, {3, 2, 3});
  const std::string small_tokens = bytes_of<uint16_t>({1, 2, 3, 4, 5, 6, 7, 8});
  const Documents small = {{{1, 2, 3}}, {{4, 5}}, {{6, 7, 8}}};
};

TEST_F(TokenFiles, MegatronsAreRead) {
  for (const GoldenFile& entry : kGoldenFiles) {
    const TokenFile file(golden(entry.prefix));
    EXPECT_GT(file.document_count(), 1);
    EXPECT_EQ(read_documents(file), read_source(entry));
    EXPECT_FALSE(file.stamp());
    EXPECT_TRUE(file.warnings().empty());
  }
}

TEST_F(TokenFiles, AreWrittenAsMegatronDoes) {
  for (const GoldenFile& entry : kGoldenFiles) {
    TokenFileWriter writer(prefix, {"test", entry.vocabulary_size});
    for (const auto& document : read_source(entry)) {
      for (const Ids& sequence : document) {
        for (const int64_t id : sequence) writer.append(std::array{static_cast<int32_t>(id)});
        writer.end_sequence();
      }
      writer.end_document();
    }
    writer.commit();
    EXPECT_EQ(read_file(index_path(prefix)), read_file(index_path(golden(entry.prefix))));
    EXPECT_EQ(read_file(tokens_path(prefix)), read_file(tokens_path(golden(entry.prefix))));
    EXPECT_EQ(count_files(folder), 3);
  }
}

TEST_F(TokenFiles, KeepEmptyDocumentsAndIdsPast16Bits) {
  write_documents(prefix, {{}, {65535, 65536, 70000}, {}, numbers(0, 10000)}, {"test", 70001});
  EXPECT_EQ(read(), (Documents{{}, {{65535, 65536, 70000}}, {}, {numbers(0, 10000)}}));
  write_documents(prefix, {});
  EXPECT_EQ(read(), Documents{});
  EXPECT_TRUE(is_refused([&] { write_documents(prefix, {{65536}}, {"test", 1000}); }, {"65536"}));
}

TEST_F(TokenFiles, MayHaveAnyIntegerType) {
  const auto read_as = [&]<class Id>(char code, Id id) {
    write_pair(make_index(code, sizeof(Id), {2}), bytes_of<Id>({1, id}));
    return read()[0][0][1];
  };
  EXPECT_EQ(read_as(1, uint8_t{255}), 255);
  EXPECT_EQ(read_as(2, int8_t{127}), 127);
  EXPECT_EQ(read_as(3, int16_t{32767}), 32767);
  EXPECT_EQ(read_as(4, int32_t{70000}), 70000);
  EXPECT_EQ(read_as(5, int64_t{70000}), 70000);
  EXPECT_EQ(read_as(8, uint16_t{65535}), 65535);
  EXPECT_TRUE(is_refused([&] { read_as(3, int16_t{-5}); }, {"corpus.bin", "id -5", "token 1"}));
  EXPECT_TRUE(is_refused([&] { read_as(5, (int64_t{1} << 32) + 1); }, {"id 4294967297"}));
  EXPECT_TRUE(is_refused([&] { read_as(7, 1.0F); }, {"corpus.idx", "type code 7"}));
}

TEST_F(TokenFiles, AreFoundByEitherName) {
  write_pair(small_index, small_tokens);
  EXPECT_EQ(TokenFile(tokens_path(prefix)).prefix(), prefix);
  EXPECT_EQ(TokenFile(index_path(prefix)).prefix(), prefix);
  EXPECT_TRUE(is_refused([&] { TokenFile(folder / "absent"); }, {"absent.idx", "No such file"}));
  EXPECT_TRUE(is_refused([] { TokenFile(golden("corpus_a")); }, {"corpus_a_text_document?"}));
  std::filesystem::remove(tokens_path(prefix));
  EXPECT_TRUE(is_refused([&] { read(); }, {"corpus.bin", "No such file"}));
}

TEST_F(TokenFiles, AreRefusedWhenCutAnywhere) {
  for (size_t size = 0; size < small_index.size(); ++size) {
    write_pair(small_index.substr(0, size), small_tokens);
    EXPECT_TRUE(is_refused([&] { TokenFile{prefix}; }, {"corpus.idx", "cut off"})) << size;
  }
  for (size_t size = 0; size < small_tokens.size(); ++size) {
    write_pair(small_index, small_tokens.substr(0, size));
    EXPECT_TRUE(is_refused([&] { TokenFile{prefix}; }, {"corpus.bin", "cut off"})) << size;
  }
}

TEST_F(TokenFiles, OfOtherFormatsAreNamed) {
  write_pair("TNTIDX" + small_index.substr(6), small_tokens);
  EXPECT_TRUE(is_refused([&] { read(); }, {"corpus.idx", "lazy or cached"}));
  write_pair("{\"text\": \"hello\"}", small_tokens);
  EXPECT_TRUE(is_refused([&] { read(); }, {"corpus.idx", "MMIDIDX"}));
}

TEST_F(TokenFiles, WithAnyByteOfTheIndexFlippedAreRefused) {
  for (size_t place = 0; place < small_index.size(); ++place) {
    std::string index = small_index;
    index[place] = static_cast<char>(~index[place]);
    write_pair(index, small_tokens);
    EXPECT_TRUE(is_refused([&] { read(); }, {"corpus."})) << place;
  }
}

TEST_F(TokenFiles, NeedNoDocumentTableAndMayCarryModes) {
  write_pair(small_index + std::string(3, '\0'), small_tokens);
  EXPECT_EQ(read(), small);
  write_pair(std::string(small_index).replace(26, 1, "\1").substr(0, 34 + 36 + 8), small_tokens);
  EXPECT_EQ(read(), small);
}

TEST_F(TokenFiles, WhoseIndexOmitsTheEodAreReported) {
  write_pair(small_index, bytes_of<uint16_t>({1, 2, 3, 99, 4, 5, 99, 6, 7, 8, 99}));
  const TokenFile file(prefix);
  EXPECT_TRUE(file.index_omits_eod());
  EXPECT_NE(file.warnings().at(0).find("--append-eod"), std::string::npos);
  EXPECT_EQ(read(), (Documents{{{1, 2, 3}}, {{99, 4}}, {{5, 99, 6}}}));
}

TEST_F(TokenFiles, WhoseIndexOmitsTheEodCanBeReadWithIt) {
  write_pair(small_index, bytes_of<uint16_t>({1, 2, 3, 99, 4, 5, 99, 6, 7, 8, 99}));
  TokenFile file(prefix);
  file.restore_eod();
  EXPECT_EQ(read_documents(file), (Documents{{{1, 2, 3, 99}}, {{4, 5, 99}}, {{6, 7, 8, 99}}}));
  EXPECT_NE(file.fingerprint(), TokenFile(prefix).fingerprint());
  EXPECT_TRUE(file.warnings().empty());
}

TEST_F(TokenFiles, WithOtherSurplusTokensAreReadAsListed) {
  write_pair(small_index, bytes_of<uint16_t>({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  TokenFile file(prefix);
  file.restore_eod();
  EXPECT_EQ(read_documents(file), (Documents{{{1, 2, 3}}, {{4, 5}}, {{6, 7, 8}}}));
  EXPECT_NE(file.warnings().at(0).find("6 bytes more"), std::string::npos);
}

/// Files that are too large for their probes to see every byte, and were written an hour ago.
class OpenTokenFiles : public TokenFiles {
 protected:
  static constexpr int32_t kLength = 1 << 19;

  TokenFile open() const {
    write_pair(make_index(8, 2, {kLength}), std::string(size_t{2} * kLength, '\0'));
    for (const Path& path : {index_path(prefix), tokens_path(prefix)}) {
      std::filesystem::last_write_time(
          path, std::filesystem::last_write_time(path) - std::chrono::hours(1));
    }
    TokenFile file(prefix);
    std::this_thread::sleep_for(std::chrono::milliseconds(30));  // The tick of a file's times.
    return file;
  }
};

TEST_F(OpenTokenFiles, ThatAreCutAreNamed) {
  for (const Path& path : {index_path(prefix), tokens_path(prefix)}) {
    const TokenFile file = open();
    std::filesystem::resize_file(path, 0);
    for (int attempt = 0; attempt < 2; ++attempt)
      EXPECT_TRUE(is_refused([&] { read_documents(file); }, {path.string(), "to 0 bytes"}));
  }
}

TEST_F(OpenTokenFiles, ThatAreWrittenToAnywhereAreNamed) {
  const TokenFile file = open();
  std::fstream(tokens_path(prefix)).seekp(100'000) << '\1';
  EXPECT_TRUE(is_refused([&] { file.check_unchanged(); }, {"corpus.bin", "written to"}));
}

TEST_F(OpenTokenFiles, ThatAreWrittenToAndThenTouchedAreNamed) {
  const TokenFile file = open();
  std::fstream(tokens_path(prefix)) << '\1';
  ASSERT_EQ(utimes(tokens_path(prefix).c_str(), nullptr), 0);
  EXPECT_TRUE(is_refused([&] { file.check_unchanged(); }, {"corpus.bin", "written to"}));
}

TEST_F(OpenTokenFiles, MayBeTouchedProtectedReplacedAndDeleted) {
  const TokenFile file = open();
  ASSERT_EQ(utimes(tokens_path(prefix).c_str(), nullptr), 0);
  std::filesystem::permissions(index_path(prefix), std::filesystem::perms::owner_read);
  EXPECT_NO_THROW(file.check_unchanged());
  write_file(tokens_path(prefix), "other");
  std::filesystem::remove(index_path(prefix));
  EXPECT_NO_THROW(file.check_unchanged());
  EXPECT_EQ(read_documents(file), (Documents{{Ids(kLength, 0)}}));
}

TEST_F(TokenFiles, OfferTheirStampUnlessItIsStale) {
  const TokenizerStamp stamp{"abc", 100, 99};
  write_documents(prefix, {{1, 2, 3}, {4, 5}, {6, 7, 9}}, stamp);
  EXPECT_EQ(TokenFile(prefix).stamp(), stamp);
  write_pair(small_index, small_tokens);
  EXPECT_FALSE(TokenFile(prefix).stamp());
  EXPECT_NE(TokenFile(prefix).warnings().at(0).find("corpus.stamp.json"), std::string::npos);
  for (const char* text : {"{", "[]"}) {
    write_file(stamp_path(prefix), text);
    EXPECT_TRUE(is_refused([&] { read(); }, {"corpus.stamp.json", "delete it"}));
  }
}

TEST_F(TokenFiles, AreReadPast4GiB) {
  constexpr int32_t kLong = 2'000'000'000;
  write_pair(make_index(8, 2, {kLong, kLong, 3}), "");
  std::ofstream(tokens_path(prefix)).seekp(int64_t{4} * kLong) << bytes_of<uint16_t>({7, 8, 9});
  const TokenFile file(prefix);
  EXPECT_EQ(file.token_count(), 4'000'000'003);
  EXPECT_EQ(file.ids_of(file.tokens_of({2, 1}), kVocabulary), (Ids{7, 8, 9}));
}

TEST_F(TokenFiles, SurviveAWriterThatNeverCommits) {
  write_pair(small_index, small_tokens);
  TokenFileWriter(prefix, {"test", 100}).append(std::array{1, 2});
  EXPECT_EQ(read(), small);
  EXPECT_EQ(count_files(folder), 2);
  EXPECT_TRUE(is_refused([&] { write_documents(folder / "absent/a", {}); }, {"absent/a.bin"}));
}

TEST_F(TokenFiles, SurviveACommitThatRunsOutOfSpace) {
  write_pair(small_index, small_tokens);
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit tight{100, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tight), 0);
  EXPECT_THROW(write_numbered(prefix, Ids(8, 1)), Error);
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(read(), small);
  EXPECT_EQ(count_files(folder), 2);
}

TEST_F(TokenFiles, HaveNoIndexWhileTheyAreHalfReplaced) {
  write_pair(small_index, small_tokens);
  TokenFileWriter writer(prefix, {"test", 100});
  writer.append(std::array{9, 9, 9, 9, 9, 9, 9, 9});
  writer.end_document();
  // This stops the commit just after the new .bin has taken the old one's place.
  make_folder(stamp_path(prefix));
  EXPECT_THROW(writer.commit(), Error);
  EXPECT_NE(read_file(tokens_path(prefix)), small_tokens);
  EXPECT_TRUE(is_refused([&] { read(); }, {"corpus.idx", "has no index"}));
}

}  // namespace
}  // namespace megalith
