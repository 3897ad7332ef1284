// Writes a SentencePiece model as a tokenizer.json that gives the library's ids. The conversion
// that transformers makes of a bare tokenizer.model does not: it treats leading spaces differently.
#include "text/tokenizers/sentencepiece_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "text/tokenizers/character_map.h"
#include "text/tokenizers/model_tables.h"
#include "text/tokenizers/pattern.h"
#include "text/tokenizers/tokenizer_export.h"
#include "text/utf8.h"

namespace megalith {
namespace {

using Algorithm = SentencePieceModel::Algorithm;
using PieceType = SentencePieceModel::PieceType;

Json replace(const char* kind, std::string_view pattern, std::string_view content) {
  return {{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
}

Json split(const std::string& expression, const char* behavior) {
  return {{"type", "Split"},
          {"pattern", {{"Regex", expression}}},
          {"behavior", behavior},
          {"invert", false}};
}

Json normalizer(const SentencePieceModel& model) {
  Json steps = Json::array();
  if (!model.character_map.empty()) steps.push_back(precompiled_json(model));
  if (model.removes_extra_spaces) {
    steps.push_back(replace("Regex", " {2,}", " "));
    steps.push_back(replace("Regex", fmt::format(R"([ {}]+\z)", kMetaspace), ""));
  }
  if (model.prefixes_space) steps.push_back({{"type", "Prepend"}, {"prepend", kMetaspace}});
  if (model.removes_extra_spaces) {
    // The leading space goes last: `tokenizers` cannot prepend to a text whose start was removed.
    steps.push_back(model.prefixes_space
                        ? replace("Regex", fmt::format(R"(\A{} )", kMetaspace), kMetaspace)
                        : replace("Regex", R"(\A )", ""));
  }
  steps.push_back(replace("String", " ", kMetaspace));
  return {{"type", "Sequence"}, {"normalizers", steps}};
}

/// Matches the pieces that are always taken whole, the longest first. As added tokens they would
/// make the text after them get a leading space of its own.
std::string user_defined_pattern(const SentencePieceModel& model) {
  std::set<std::string, std::greater<>> texts;
  for (const auto& piece : model.pieces) {
    if (piece.type == PieceType::kUserDefined) texts.insert(piece.text);
  }
  std::vector<std::string> choices;
  choices.reserve(texts.size());
  for (const std::string& text : texts) choices.push_back(escape_pattern(text));
  return fmt::format("{}", fmt::join(choices, "|"));
}

using CharacterPair = std::pair<std::string_view, std::string_view>;

std::vector<CharacterPair> neighbours(std::string_view text) {
  std::vector<CharacterPair> pairs;
  for (std::string_view left = first_character(text); left.size() < text.size();) {
    text.remove_prefix(left.size());
    pairs.emplace_back(left, first_character(text));
    left = pairs.back().second;
  }
  return pairs;
}

/// Hugging Face's unigram model finds "</s>" and "<0x0A>" in a text, as SentencePiece never does.
/// This matches a place inside each such piece where a cut changes nothing else: no other piece
/// spans it, and it does not part two unknown characters.
std::string reserved_piece_cuts(const SentencePieceModel& model) {
  const auto is_reserved = [](const SentencePieceModel::Piece& piece) {
    return piece.type != PieceType::kNormal && piece.type != PieceType::kUserDefined;
  };
  std::set<CharacterPair> spanned;
  for (const auto& piece : model.pieces) {
    if (is_reserved(piece)) continue;
    for (const CharacterPair& pair : neighbours(piece.text)) spanned.insert(pair);
  }
  std::set<std::string> cuts;
  for (const auto& piece : model.pieces) {
    if (!is_reserved(piece)) continue;
    for (const auto& [left, right] : neighbours(piece.text)) {
      if (spanned.contains({left, right})) continue;
      if (!model.byte_fallback && !model.tokens.find(left) && !model.tokens.find(right)) continue;
      cuts.insert(fmt::format("{}(?={})", escape_pattern(left), escape_pattern(right)));
      break;
    }
  }
  return fmt::format("{}", fmt::join(cuts, "|"));
}

Json pre_tokenizer(const SentencePieceModel& model) {
  Json steps = Json::array();
  const std::string whole = user_defined_pattern(model);
  if (!whole.empty()) steps.push_back(split(whole, "Isolated"));
  const std::string cuts = model.algorithm == Algorithm::kUnigram ? reserved_piece_cuts(model) : "";
  if (!cuts.empty()) steps.push_back(split(cuts, "MergedWithPrevious"));
  return steps.empty() ? Json() : Json{{"type", "Sequence"}, {"pretokenizers", steps}};
}

Json bpe_model(const SentencePieceModel& model) {
  Json part = to_json_model(model.tokens, model.merges());
  part["unk_token"] = model.tokens.token(model.unknown);
  part["fuse_unk"] = true;
  part["byte_fallback"] = model.byte_fallback;
  part["ignore_merges"] = model.has_pieces_of(PieceType::kUserDefined);
  return part;
}

Json decoder(const SentencePieceModel& model) {
  Json steps = Json::array(
      {replace("String", kMetaspace, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
  if (model.prefixes_space) {
    steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  return {{"type", "Sequence"}, {"decoders", steps}};
}

}  // namespace

Json precompiled_json(const SentencePieceModel& model) {
  return {{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(model.character_map)}};
}

Json unigram_json(const SentencePieceModel& model) {
  Json vocabulary = Json::array();
  for (const auto& piece : model.pieces)
    vocabulary.push_back(Json::array({piece.text, piece.score}));
  return {{"type", "Unigram"},
          {"unk_id", model.unknown},
          {"byte_fallback", model.byte_fallback},
          {"vocab", std::move(vocabulary)}};
}

std::string to_tokenizer_json(const SentencePieceModel& model,
                              const std::map<int32_t, std::string>& special_tokens,
                              std::optional<int32_t> bos_id) {
  const bool is_bpe = model.algorithm == Algorithm::kBpe;
  if ((!is_bpe && model.algorithm != Algorithm::kUnigram) || !model.has_usual_spaces) {
    refuse(
        "Hugging Face's format cannot express this SentencePiece model: it must be BPE or "
        "unigram, with spaces at the start of its pieces");
  }
  Json document = {{"version", "1.0"},
                   {"added_tokens", Json::array()},
                   {"normalizer", normalizer(model)},
                   {"pre_tokenizer", pre_tokenizer(model)},
                   {"decoder", decoder(model)}};
  document["model"] = is_bpe ? bpe_model(model) : unigram_json(model);
  for (const auto& [id, name] : special_tokens) {
    document["added_tokens"].push_back(special_token_entry(name, id));
  }
  if (bos_id) set_post_processor(document, {.begin = {*bos_id}});
  return to_json_line(document);
}

}  // namespace megalith
