#include "text/tokenizers/sentencepiece_model.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/error.h"
#include "base/protobuf.h"
#include "text/tokenizers/character_map.h"
#include "text/utf8.h"

namespace megalith {
namespace {

using Model = SentencePieceModel;

// Field numbers of sentencepiece_model.proto.
enum ModelField { kPiece = 1, kTrainerSpec, kNormalizerSpec };
enum PieceField { kPieceText = 1, kPieceScore, kPieceType };
enum TrainerField { kModelType = 3, kSpaceAsSuffix = 24, kByteFallback = 35 };
enum NormalizerField { kCharsMap = 2, kDummyPrefix, kRemoveExtraSpaces, kEscapeSpaces };

[[noreturn]] void refuse_as_model() {
  refuse(
      "it is not a SentencePiece model, or is cut short; a tokenizer.json needs "
      "--tokenizer-type HFTokenizer");
}

std::optional<protobuf::Field> next_field(std::string_view& message) {
  const auto field = protobuf::take_field(message);
  if (!field && !message.empty()) refuse_as_model();
  return field;
}

Model::Piece read_piece(std::string_view message) {
  Model::Piece piece;
  while (const auto field = next_field(message)) {
    if (field->number == kPieceText) piece.text = field->bytes;
    if (field->number == kPieceScore) piece.score = field->real;
    if (field->number == kPieceType) piece.type = static_cast<Model::PieceType>(field->integer);
  }
  if (!is_utf8(piece.text) || std::isnan(piece.score)) refuse("the SentencePiece model is damaged");
  return piece;
}

void read_trainer_spec(std::string_view message, Model& model) {
  while (const auto field = next_field(message)) {
    if (field->number == kModelType)
      model.algorithm = static_cast<Model::Algorithm>(field->integer);
    if (field->number == kSpaceAsSuffix) model.has_usual_spaces &= field->integer == 0;
    if (field->number == kByteFallback) model.byte_fallback = field->integer != 0;
  }
}

void read_normalizer_spec(std::string_view message, Model& model) {
  while (const auto field = next_field(message)) {
    if (field->number == kCharsMap) model.character_map = field->bytes;
    if (field->number == kDummyPrefix) model.prefixes_space = field->integer != 0;
    if (field->number == kRemoveExtraSpaces) model.removes_extra_spaces = field->integer != 0;
    if (field->number == kEscapeSpaces) model.has_usual_spaces &= field->integer != 0;
  }
}

}  // namespace

SentencePieceModel::SentencePieceModel(std::string_view bytes) {
  bool is_whole = false;  // The normaliser comes after the pieces and the trainer's settings.
  while (const auto field = next_field(bytes)) {
    if (field->number == kPiece) pieces.push_back(read_piece(field->bytes));
    if (field->number == kTrainerSpec) read_trainer_spec(field->bytes, *this);
    if (field->number == kNormalizerSpec) read_normalizer_spec(field->bytes, *this);
    is_whole |= field->number == kNormalizerSpec;
  }
  if (!is_whole) refuse_as_model();
  // The library would follow the links of a damaged table unchecked.
  if (!character_map.empty()) static_cast<void>(CharacterMap(character_map));
  for (const Piece& piece : pieces) {
    if (piece.type == PieceType::kUnknown) unknown = static_cast<int32_t>(tokens.size());
    tokens.add(piece.text, tokens.size());
  }
}

std::vector<Merge> SentencePieceModel::merges() const {
  const auto ordinary_id = [&](std::string_view text) {
    const auto id = tokens.find(text);
    return id && pieces[*id].type == PieceType::kNormal ? *id : -1;
  };
  std::vector<Merge> list;
  for (int32_t id = 0; id < std::ssize(pieces); ++id) {
    if (pieces[id].type != PieceType::kNormal) continue;
    const std::string_view text = pieces[id].text;
    for (size_t cut = 1; cut < text.size(); ++cut) {
      const int32_t left = is_continuation(text[cut]) ? -1 : ordinary_id(text.substr(0, cut));
      const int32_t right = left < 0 ? -1 : ordinary_id(text.substr(cut));
      if (right >= 0) list.push_back({left, right, id});
    }
  }
  // Where ranks cannot be shared, as in tokenizer.json, the longer left side stands in for the
  // leftmost pair: a run of spaces then still grows from its start.
  std::ranges::sort(list, std::greater(), [&](const Merge& merge) {
    return std::tuple(pieces[merge.result].score, pieces[merge.left].text.size(), -merge.result);
  });
  for (size_t i = 1; i < list.size(); ++i) {
    const bool ties = pieces[list[i].result].score == pieces[list[i - 1].result].score;
    list[i].rank = list[i - 1].rank + (ties ? 0 : 1);
  }
  return list;
}

bool SentencePieceModel::has_pieces_of(PieceType type) const {
  return std::ranges::find(pieces, type, &Piece::type) != pieces.end();
}

}  // namespace megalith
