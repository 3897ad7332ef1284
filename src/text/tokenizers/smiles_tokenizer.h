// MegaMolBART's tokenizer for molecules. A token is an atom in brackets, Br, Cl, a ring number
// such as %10, or else one character. Ids 0 to 5 are <PAD>, ? (unknown), ^ (begin), & (end),
// <MASK> and <SEP>.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/json.h"

namespace megalith {

/// The built-in vocabulary, one token on each line.
std::string smiles_vocabulary();

/// The tokenizer.json of a vocabulary, and the tokenizer_config.json that names its marks.
Json smiles_json(std::string_view lines, std::span<const std::string> appended);
Json smiles_config();

}  // namespace megalith
