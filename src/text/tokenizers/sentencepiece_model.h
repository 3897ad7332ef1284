// What a SentencePiece model file says. The library keeps its own parser of the format private.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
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

/// Two parts of a tokenizer.json: the rules of normalisation, and a unigram model.
Json precompiled_json(const SentencePieceModel& model);
Json unigram_json(const SentencePieceModel& model);

/// `bos_id`, one of the special tokens, is put before each text.
std::string to_tokenizer_json(const SentencePieceModel& model,
                              const std::map<int32_t, std::string>& special_tokens,
                              std::optional<int32_t> bos_id);

/// Whether these bytes are a model that train_tokenizer() wrote, and not a published one.
bool is_trained_tokenizer(std::string_view model);

}  // namespace megalith
