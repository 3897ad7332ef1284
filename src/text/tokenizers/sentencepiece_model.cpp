#include "text/tokenizers/sentencepiece_model.h"

#include <algorithm>
#include <cmath>
#include <protozero/pbf_reader.hpp>
#include <tuple>

#include "base/error.h"
#include "text/tokenizers/character_map.h"
#include "text/utf8.h"

namespace megalith {
namespace {

using Model = SentencePieceModel;

using protozero::pbf_reader;
using protozero::tag_and_type;
constexpr auto kVarint = protozero::pbf_wire_type::varint;
constexpr auto kFloat = protozero::pbf_wire_type::fixed32;
constexpr auto kSized = protozero::pbf_wire_type::length_delimited;

// The fields of sentencepiece_model.proto, by number and wire type.
enum ProtoField : uint32_t {
  // ModelProto
  kPiece = tag_and_type(1, kSized),
  kTrainerSpec = tag_and_type(2, kSized),
  kNormalizerSpec = tag_and_type(3, kSized),
  // SentencePiece
  kPieceText = tag_and_type(1, kSized),
  kPieceScore = tag_and_type(2, kFloat),
  kPieceType = tag_and_type(3, kVarint),
  // TrainerSpec
  kInputFile = tag_and_type(1, kSized),
  kModelType = tag_and_type(3, kVarint),
  kThreadCount = tag_and_type(16, kVarint),
  kSpaceAsSuffix = tag_and_type(24, kVarint),
  kHardVocabLimit = tag_and_type(33, kVarint),
  kByteFallback = tag_and_type(35, kVarint),
  // NormalizerSpec
  kCharsMap = tag_and_type(2, kSized),
  kDummyPrefix = tag_and_type(3, kVarint),
  kRemoveExtraSpaces = tag_and_type(4, kVarint),
  kEscapeSpaces = tag_and_type(5, kVarint),
};

/// Calls `read(field, value)` for each field, with a reader that stands at the value.
template <class Read>
void for_each_field(pbf_reader message, Read read) {
  for (; message.next(); message.skip()) read(message.tag_and_type(), message);
}

Model::Piece read_piece(pbf_reader message) {
  Model::Piece piece;
  for_each_field(message, [&](uint32_t field, pbf_reader value) {
    if (field == kPieceText) piece.text = value.get_string();
    if (field == kPieceScore) piece.score = value.get_float();
    if (field == kPieceType) piece.type = static_cast<Model::PieceType>(value.get_enum());
  });
  if (!is_utf8(piece.text) || std::isnan(piece.score)) refuse("the SentencePiece model is damaged");
  return piece;
}

void read_trainer_spec(pbf_reader message, Model& model) {
  for_each_field(message, [&](uint32_t field, pbf_reader value) {
    if (field == kModelType) model.algorithm = static_cast<Model::Algorithm>(value.get_enum());
    if (field == kSpaceAsSuffix) model.has_usual_spaces &= value.get_uint64() == 0;
    if (field == kByteFallback) model.byte_fallback = value.get_uint64() != 0;
  });
}

void read_normalizer_spec(pbf_reader message, Model& model) {
  for_each_field(message, [&](uint32_t field, pbf_reader value) {
    if (field == kCharsMap) model.character_map = value.get_string();
    if (field == kDummyPrefix) model.prefixes_space = value.get_uint64() != 0;
    if (field == kRemoveExtraSpaces) model.removes_extra_spaces = value.get_uint64() != 0;
    if (field == kEscapeSpaces) model.has_usual_spaces &= value.get_uint64() != 0;
  });
}

/// Returns whether the model is complete, which it is if it has its last part, the NormalizerSpec.
bool read_model_proto(std::string_view bytes, Model& model) try {
  bool is_complete = false;
  for_each_field(pbf_reader(bytes.data(), bytes.size()), [&](uint32_t field, pbf_reader value) {
    if (field == kPiece) model.pieces.push_back(read_piece(value.get_message()));
    if (field == kTrainerSpec) read_trainer_spec(value.get_message(), model);
    if (field == kNormalizerSpec) read_normalizer_spec(value.get_message(), model);
    is_complete |= field == kNormalizerSpec;
  });
  return is_complete;
} catch (const protozero::exception&) {
  return false;
}

}  // namespace

bool is_trained_tokenizer(std::string_view model) try {
  // A model records the options that it was trained with.
  std::map<uint32_t, uint64_t> options;
  for_each_field(pbf_reader(model.data(), model.size()), [&](uint32_t part, pbf_reader spec) {
    if (part != kTrainerSpec) return;
    for_each_field(spec.get_message(), [&](uint32_t field, pbf_reader value) {
      options[field] = value.has_wire_type(kVarint) ? value.get_uint64() : 0;
    });
  });
  return !options.contains(kInputFile) && options.contains(kHardVocabLimit) &&
         options[kThreadCount] == 1 && options[kByteFallback] == 1;
} catch (const protozero::exception&) {
  return false;
}

SentencePieceModel::SentencePieceModel(std::string_view bytes) {
  if (!read_model_proto(bytes, *this)) {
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
