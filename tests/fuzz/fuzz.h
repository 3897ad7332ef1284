// Every parser of ours as a fuzz target, grouped into subjects. The first byte of an input picks a
// parser of the subject. A parser may accept the rest or refuse it; anything else is a fault.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace megalith::fuzz {

using Inputs = std::vector<std::string>;

/// Both functions run in an empty folder, and touch nothing outside it.
struct Parser {
  char key;
  void (*read)(std::string_view input);
  Inputs (*seeds)();  ///< Small inputs that `read` accepts.
};

using Subject = std::vector<Parser>;

Subject cluster_parsers();
Subject model_parsers();
Subject setting_parsers();
Subject text_parsers();
Subject token_parsers();
Subject tokenizer_parsers();

/// By the names that scripts/fuzz.sh takes.
const std::map<std::string, Subject>& subjects();

/// The seeds of all its parsers, each prefixed with its parser's key.
Inputs seeds_of(const Subject& subject);

/// The message if the input is refused, and otherwise nothing. Other exceptions pass.
std::string refusal_of(const Subject& subject, std::string_view input);

/// Puts an extreme number, or a value of another type, in the place of one word. Changes to single
/// bytes rarely make those.
std::string with_odd_value(std::string input, uint32_t seed);

/// One input can hold several files, each after a line with "@@" and its name.
using Files = std::map<std::string, std::string>;

std::string joined(const Files& files);

/// Leaves out any whose name could lead out of the folder.
Files files_in(std::string_view input);

/// Writes files, without syncing them.
void put(const std::string& name, std::string_view bytes);
void put(const Files& files);

}  // namespace megalith::fuzz
