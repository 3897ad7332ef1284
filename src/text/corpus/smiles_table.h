// Finds the molecule on each line of a .smi or CSV file. It is the first field, which a name may
// follow, until a header such as "zinc_id,smiles" names another.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace megalith {

class SmilesTable {
 public:
  /// Returns nullopt for a header or a comment; empty if the line lacks the field.
  std::optional<std::string> molecule_of(std::string_view line);

 private:
  bool read_header(std::string_view line);

  std::string_view separators_ = " \t,;";
  size_t column_ = 0;
};

/// Whether it has only what SMILES allows outside brackets. The chemistry is not checked.
bool looks_like_smiles(std::string_view text);

}  // namespace megalith
