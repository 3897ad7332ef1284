#include "data/corpus.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "data/objectives/conversations.h"
#include "data/objectives/objective.h"

namespace megalith {
namespace {

Extent sequences_in(const TokenFile& file, const WeightedPath& path, const DataSettings& settings,
                    Split split) {
  if (path.split.value_or(split) != split) return {};
  const auto part_of = [&](int64_t count) {
    return path.split ? path.range.of(count) : extent_of_split(settings.split, split, count);
  };
  const bool is_whole = path.split && path.range.start == 0 && path.range.end == 1;
  if (is_whole || packs_documents(settings.objective)) return part_of(file.sequence_count());
  const Extent documents = part_of(file.document_count());
  if (documents.count == 0) return {};
  return Extent::between(file.sequences_of(documents.first).first,
                         file.sequences_of(documents.end() - 1).end());
}

std::string find_bad_id(const TokenFile& file, int64_t count, int64_t vocabulary_size) try {
  count = std::min(count, file.token_count());
  std::array<int64_t, 1024> block{};
  for (int64_t first = 0; first < count; first += std::ssize(block)) {
    const int64_t size = std::min(std::ssize(block), count - first);
    file.read(first, std::span(block).first(size), vocabulary_size);
  }
  return {};
} catch (const InputError& error) {
  return error.what();
}

void describe_conversations(const TokenFile& file, const DataSettings& settings, Json& facts) {
  check_conversation_settings(file, settings);
  const auto& stamp = file.stamp();
  facts["chat_format_hash"] = stamp ? hash_bytes(to_json_line(stamp->chat->templates)) : 0;
  if (const auto warning = long_conversations_warning(file, settings))
    facts["warnings"].push_back(*warning);
  if (settings.fim.rate > 0)
    facts["warnings"].push_back("--fim-data has no effect on the conversations of " +
                                file.prefix().string());
}

}  // namespace

std::string describe_corpus(const TokenFile& file, const WeightedPath& path,
                            const DataSettings& settings, int64_t checked_tokens) {
  if (file.stamp() && file.stamp()->fingerprint == kLossMaskStamp) {
    refuse("{} is a loss mask; give only its tokens, {}", file.prefix().string(),
           Path(file.prefix()).replace_extension().string());
  }
  if (const auto problem = file.missing_mask_problem()) refuse("{}", *problem);
  Json facts{{"has_extension", file.prefix() != path.prefix},
             {"fingerprint", file.fingerprint()},
             {"restores_eod", file.restores_eod()},
             {"tokens", file.token_count()},
             {"sequences", file.sequence_count()},
             {"warnings", file.warnings()},
             {"bad_id", find_bad_id(file, checked_tokens, settings.vocabulary_size)}};
  if (const std::optional<TokenizerStamp>& stamp = file.stamp())
    facts["stamp"] = {stamp->fingerprint, stamp->vocabulary_size, stamp->eod.value_or(-1)};
  if (file.loss_mask() != nullptr) describe_conversations(file, settings, facts);
  for (const Split split : {Split::kTrain, Split::kValidation, Split::kTest}) {
    const Extent sequences = sequences_in(file, path, settings, split);
    const int64_t tokens = file.tokens_of(sequences).count;
    const std::string reason =
        tokens > 0 ? why_unusable(file, sequences, settings).value_or("") : "";
    facts["parts"].push_back({sequences.first, sequences.count, tokens, reason});
  }
  return to_json_line(facts);
}

Corpus read_corpus_facts(const std::string& facts, const DataSettings& settings, size_t number) {
  const Json json = Json::parse(facts);
  const auto& [prefix, weight, group, split, range] = settings.paths[number];
  Corpus corpus{.number = number,
                .prefix = json["has_extension"] ? Path(prefix).replace_extension() : prefix,
                .weight = weight,
                .group = group,
                .split = split,
                .fingerprint = json["fingerprint"],
                .restores_eod = json["restores_eod"],
                .tokens = json["tokens"],
                .sequences = json["sequences"],
                .has_conversations = json.contains("chat_format_hash"),
                .chat_format_hash = json.value("chat_format_hash", uint64_t{0}),
                .warnings = json["warnings"],
                .bad_id = json["bad_id"]};
  if (json.contains("stamp")) {
    const Json& stamp = json["stamp"];
    corpus.stamp = TokenizerStamp{stamp[0], stamp[1]};
    if (stamp[2] >= 0) corpus.stamp->eod = stamp[2].get<int64_t>();
  }
  for (size_t i = 0; const Json& part : json["parts"])
    corpus.parts.at(i++) = {{part[0], part[1]}, part[2], part[3]};
  return corpus;
}

}  // namespace megalith
