#include "text/sentencepiece_model.h"

#include <algorithm>
#include <cmath>
#include <protozero/pbf_reader.hpp>
#include <tuple>

#include "base/error.h"
#include "text/character_map.h"
#include "text/utf8.h"

namespace megalith {
namespace {

using protozero::pbf_reader;
using Model = SentencePieceModel;

constexpr uint32_t bytes_field(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::length_delimited);
}

constexpr uint32_t number_field(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::varint);
}

Model::Piece read_piece(pbf_reader message) {
  Model::Piece piece;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1):
        piece.text = message.get_string();
        break;
      case protozero::tag_and_type(2, protozero::pbf_wire_type::fixed32):
        piece.score = message.get_float();
        break;
      case number_field(3):
        piece.type = static_cast<Model::PieceType>(message.get_enum());
        break;
      default:
        message.skip();
    }
  }
  if (!is_utf8(piece.text) || std::isnan(piece.score)) refuse("the SentencePiece model is damaged");
  return piece;
}

void read_trainer_spec(pbf_reader message, Model& model) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case number_field(3):
        model.algorithm = static_cast<Model::Algorithm>(message.get_enum());
        break;
      case number_field(24):
        model.has_usual_spaces &= message.get_enum() == 0;
        break;  // As suffix.
      case number_field(35):
        model.byte_fallback = message.get_enum() != 0;
        break;
      default:
        message.skip();
    }
  }
}

void read_normalizer_spec(pbf_reader message, Model& model) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(2):
        model.character_map = message.get_string();
        break;
      case number_field(3):
        model.prefixes_space = message.get_enum() != 0;
        break;
      case number_field(4):
        model.removes_extra_spaces = message.get_enum() != 0;
        break;
      case number_field(5):
        model.has_usual_spaces &= message.get_enum() != 0;
        break;  // Escaped.
      default:
        message.skip();
    }
  }
}

/// Whether the message is whole: the normaliser comes after the pieces and the trainer's settings.
bool read_model(pbf_reader message, Model& model) {
  bool has_normalizer = false;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1):
        model.pieces.push_back(read_piece(message.get_message()));
        break;
      case bytes_field(2):
        read_trainer_spec(message.get_message(), model);
        break;
      case bytes_field(3):
        read_normalizer_spec(message.get_message(), model);
        has_normalizer = true;
        break;
      default:
        message.skip();
    }
  }
  return has_normalizer;
}

}  // namespace

SentencePieceModel::SentencePieceModel(std::string_view bytes) {
  bool is_whole = false;
  try {
    is_whole = read_model(pbf_reader(bytes.data(), bytes.size()), *this);
  } catch (const protozero::exception&) {
    is_whole = false;
  }
  if (!is_whole) {
    refuse(
        "it is not a SentencePiece model, or is cut short; a tokenizer.json needs "
        "--tokenizer-type HFTokenizer");
  }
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
