// Mends the index that Megatron-DeepSpeed's --append-eod leaves: each document's end token is in
// the .bin file, but not in the lengths, so that document j is read j tokens too early.
#pragma once

#include <string>

#include "base/files.h"

namespace megalith {

/// Replaces the index, whole or not at all, and keeps the old one as <prefix>.idx.unrepaired. A
/// sound file is left alone, and one with other damage is refused. Only with `overwrites` does
/// the old index replace a file that is not an index. Returns a line for people.
std::string repair_index(const Path& prefix, bool overwrites = false);

}  // namespace megalith
