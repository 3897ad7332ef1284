// MegaMolBART's tokenizer for molecules. A token is an atom in brackets, Br, Cl, a ring number
// such as %10, or else one character. Ids 0 to 5 are <PAD>, ? (unknown), ^ (begin), & (end),
// <MASK> and <SEP>.
#include "text/tokenizers/tokenizer_conversion.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <vector>

namespace megalith {
namespace {

constexpr std::string_view kToken = R"(\[[^\]]+\]|Br|Cl|%[0-9]{2}|\S)";

constexpr const char* kPlainTokens =
    "<PAD> ? ^ & <MASK> <SEP> B C N O P S F Cl Br I b c n o p s * ( ) . - = # $ : / \\ ~ > "
    "0 1 2 3 4 5 6 7 8 9";

constexpr const char* kElements =
    "H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se "
    "Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy "
    "Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm";

constexpr const char* kIsotopes =
    "2H 3H 10B 11C 11CH3 13C 13CH 13CH2 13CH3 13c 13cH 14C 14CH2 14CH3 14c 14cH 15N 15n 17O 18O "
    "18F 19F 32P 35S 76Br 99Tc 123I 124I 125I 131I";

std::vector<std::string> words_of(const char* text) {
  std::vector<std::string> words;
  std::istringstream stream(text);
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

/// An underscore stands for nothing.
void add_bracket_atoms(const char* atoms, const char* chiralities, const char* hydrogens,
                       const char* charges, std::vector<std::string>& tokens) {
  for (const std::string& atom : words_of(atoms)) {
    for (const std::string& chirality : words_of(chiralities)) {
      for (const std::string& hydrogen : words_of(hydrogens)) {
        for (const std::string& charge : words_of(charges)) {
          std::erase(
              tokens.emplace_back(fmt::format("[{}{}{}{}]", atom, chirality, hydrogen, charge)),
              '_');
        }
      }
    }
  }
}

}  // namespace

std::string smiles_vocabulary() {
  std::vector<std::string> tokens = words_of(kPlainTokens);
  for (int ring = 10; ring < 100; ++ring) tokens.push_back(fmt::format("%{}", ring));
  add_bracket_atoms("B C N O Si P S As Se Te I", "_", "_ H H2 H3 H4", "_ + -", tokens);
  add_bracket_atoms("b c n o p s se te", "_", "_ H", "_ + -", tokens);
  add_bracket_atoms("B C N Si P S", "@ @@", "_ H", "_ + -", tokens);
  add_bracket_atoms(kElements, "_", "_", "_ + +2 +3 +4 - -2", tokens);
  add_bracket_atoms(kIsotopes, "_", "_", "_", tokens);
  std::string lines;
  std::set<std::string> seen;
  for (const std::string& token : tokens) {
    if (seen.insert(token).second) lines += token + '\n';
  }
  return lines;
}

Json smiles_json(std::string_view lines, std::span<const std::string> appended) {
  // Without any token that continues a word, WordPiece finds a word whole or not at all.
  const std::vector<std::string> specials = {"?", "<PAD>", "^", "&", "<MASK>", "<SEP>"};
  Json document = word_list_json(lines, specials, appended);
  document["pre_tokenizer"] = {{"type", "Split"},
                               {"pattern", {{"Regex", kToken}}},
                               {"behavior", "Removed"},
                               {"invert", true}};
  document["decoder"] = {{"type", "Fuse"}};
  return document;
}

Json smiles_config() {
  return {{"pad_token", "<PAD>"}, {"unk_token", "?"},       {"bos_token", "^"},
          {"eos_token", "&"},     {"mask_token", "<MASK>"}, {"sep_token", "<SEP>"}};
}

}  // namespace megalith
