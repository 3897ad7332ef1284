#include "data/files/token_format.h"

#include <nlohmann/json.hpp>

#include "base/bus_errors.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/json_values.h"

namespace megalith {
namespace {

constexpr int64_t kProbes = 8;
constexpr int64_t kProbeBytes = 32 * kKiB;

void add_probes(const Path& path, std::string_view bytes, Hasher& hasher) {
  hasher.add(std::to_string(bytes.size()));
  for (const Extent probe : probes_of(std::ssize(bytes)))
    hasher.add(read_mapped(path, bytes.substr(probe.first, probe.count)));
}

}  // namespace

int64_t width_of(TokenType type) {
  switch (type) {
    case TokenType::kU8:
    case TokenType::kI8:
      return 1;
    case TokenType::kU16:
    case TokenType::kI16:
      return 2;
    case TokenType::kI32:
      return 4;
    case TokenType::kI64:
      return 8;
  }
  return 0;
}

std::vector<Extent> probes_of(int64_t size) {
  if (size == 0) return {};
  if (size <= kProbes * kProbeBytes) return {{0, size}};
  std::vector<Extent> probes(kProbes);
  for (int64_t i = 0; i < kProbes; ++i)
    probes[i] = {(size - kProbeBytes) * i / (kProbes - 1), kProbeBytes};
  return probes;
}

uint64_t fingerprint_of(const Path& prefix, std::string_view index, std::string_view tokens) {
  Hasher hasher;
  add_probes(index_path(prefix), index, hasher);
  add_probes(tokens_path(prefix), tokens, hasher);
  return hasher.value();
}

std::string format_stamp(const TokenizerStamp& stamp, uint64_t content) {
  Json json{{"content", to_hex(content)},
            {"tokenizer", stamp.fingerprint},
            {"vocabulary_size", stamp.vocabulary_size},
            {"eod", stamp.eod ? Json(*stamp.eod) : Json()}};
  if (const std::optional<ChatFormat>& chat = stamp.chat) {
    json["loss_mask"] = stamp.loss_mask;
    json["chat_templates"] = chat->templates;
    json["turn_end"] = chat->turn_end ? Json(*chat->turn_end) : Json();
  }
  return to_json_text(json);
}

std::optional<TokenizerStamp> read_stamp(const Path& path, uint64_t content) {
  if (!is_present(path)) return std::nullopt;
  try {
    const Json json = parse_json(read_settings_file(path), path.string());
    if (json.at("content") != to_hex(content)) return std::nullopt;
    TokenizerStamp stamp{json.at("tokenizer"), whole_number(json.at("vocabulary_size"))};
    if (!json.at("eod").is_null()) stamp.eod = whole_number(json.at("eod"));
    if (!json.contains("loss_mask")) return stamp;
    stamp.loss_mask = json.at("loss_mask");
    json.at("chat_templates").get_to(stamp.chat.emplace().templates);
    if (!json.at("turn_end").is_null())
      stamp.chat->turn_end = whole_number(json.at("turn_end"), 0, INT32_MAX);
    return stamp;
  } catch (const InputError& error) {
    refuse("{}; delete it to use the tokens without a check of their tokenizer", error.what());
  } catch (const Json::exception&) {
    refuse("{} is damaged; delete it to use the tokens without a check of their tokenizer",
           path.string());
  }
}

}  // namespace megalith
