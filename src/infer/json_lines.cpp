#include "infer/json_lines.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/integers.h"
#include "text/corpus/line_reader.h"
#include "text/utf8.h"

namespace megalith {
namespace {

/// With LF after each line.
std::string read_lines(const std::string& path) {
  LineReader lines(path);
  std::string text;
  while (const std::optional<LineReader::Piece> piece = lines.next(kMiB)) {
    text += piece->text;
    if (piece->ends_line) text += '\n';
    if (std::ssize(text) > kGiB) refuse("{} has over 1 GiB of text; split it", input_name(path));
  }
  return text;
}

}  // namespace

void for_each_object(World& world, const std::string& path,
                     const std::function<void(const Json&)>& take) {
  const std::string text = world.from_first([&] { return read_lines(path); });
  std::string_view rest = text;
  bool is_empty = true;
  for (int64_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = take_line(rest);
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    is_empty = false;
    const std::string place = fmt::format("{}, line {}", input_name(path), number);
    const Json object = parse_json(line, place);
    if (!object.is_object()) refuse("{}: each line must be a JSON object", place);
    try {
      take(object);
    } catch (const InputError& error) {
      refuse("{}: {}", place, error.what());
    } catch (const Json::exception& error) {
      refuse("{}: {}", place, reason_of(error));
    }
  }
  if (is_empty) refuse("{} is empty; it needs a JSON object on each line", input_name(path));
}

const std::string& string_field(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end()) refuse("the key \"{}\" is missing", key);
  if (!found->is_string()) refuse("\"{}\" must be a string, not {:.40}", key, to_json_line(*found));
  return found->get_ref<const std::string&>();
}

}  // namespace megalith
