// What a SentencePiece model file says. The library keeps its own parser of the format private.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizers/bpe.h"
#include "text/tokenizers/token_table.h"

namespace megalith {

struct SentencePieceModel {
  // The numbers are those of sentencepiece_model.proto.
  enum class Algorithm { kUnigram = 1, kBpe = 2 };
  enum class PieceType { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

  struct Piece {
    std::string text;
    float score = 0;
    PieceType type = PieceType::kNormal;
  };

  explicit SentencePieceModel(std::string_view bytes);

  /// Every way to make an ordinary piece from two others, best first. Equal scores share a rank.
  std::vector<Merge> merges() const;

  bool has_pieces_of(PieceType type) const;

  std::vector<Piece> pieces;
  TokenTable tokens;
  int32_t unknown = 0;
  Algorithm algorithm = Algorithm::kUnigram;
  bool byte_fallback = false;
  std::string character_map;  ///< The compiled rules of normalisation; empty for none.
  bool prefixes_space = true;
  bool removes_extra_spaces = true;
  bool has_usual_spaces = true;  ///< Written as U+2581, at the start of a piece.
};

}  // namespace megalith
