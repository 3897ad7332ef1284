#include "text/corpus/smiles_table.h"

#include <vector>

#include "text/tokenizers/normalizers.h"
#include "text/utf8.h"

namespace megalith {
namespace {

constexpr std::string_view kSpaceAndTab = " \t";

/// Quotes protect separators, and are dropped. Where spaces separate, a run of them counts once.
std::vector<std::string> fields_of(std::string_view line, std::string_view separators) {
  std::vector<std::string> fields(1);
  bool is_quoted = false;
  for (const char c : line) {
    if (c == '"') {
      is_quoted = !is_quoted;
    } else if (is_quoted || separators.find(c) == std::string_view::npos) {
      fields.back() += c;
    } else if (!fields.back().empty() || !separators.starts_with(' ')) {
      fields.emplace_back();
    }
  }
  for (std::string& field : fields) field = std::string(trim_end(trim_start(field)));
  return fields;
}

std::string_view separators_of(std::string_view header) {
  for (const std::string_view separator : {"\t", ",", ";"}) {
    if (header.find(separator) != std::string_view::npos) return separator;
  }
  return kSpaceAndTab;
}

}  // namespace

std::optional<std::string> SmilesTable::molecule_of(std::string_view line) {
  const std::string text = repair_utf8(line);
  if (text.starts_with('#') || read_header(text)) return std::nullopt;
  const std::vector<std::string> fields = fields_of(text, separators_);
  if (column_ >= fields.size()) return "";
  return fields[column_].substr(0, fields[column_].find_first_of(kSpaceAndTab));
}

bool SmilesTable::read_header(std::string_view line) {
  const std::string header = to_lower_case(line);
  if (header.find("smiles") == std::string::npos) return false;
  const std::vector<std::string> fields = fields_of(header, separators_of(header));
  for (size_t column = 0; column < fields.size(); ++column) {
    if (!fields[column].ends_with("smiles")) continue;
    separators_ = separators_of(header);
    column_ = column;
    return true;
  }
  return false;
}

bool looks_like_smiles(std::string_view text) {
  constexpr std::string_view kPlain = "BCNOPSFIbcnopslr*().-=#$:/\\~<>%0123456789";
  // A molecule starts with an atom; this tells it from a column of numbers.
  if (text.empty() || std::string_view("BCNOPSFIbcnops*[>").find(text[0]) == std::string_view::npos)
    return false;
  for (size_t at = 0; (at = text.find_first_not_of(kPlain, at)) != std::string_view::npos; ++at) {
    if (text[at] != '[') return false;
    at = text.find(']', at);
    if (at == std::string_view::npos) return false;
  }
  return true;
}

}  // namespace megalith
