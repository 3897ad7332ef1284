// Splits valid UTF-8 into sentences by a few rules; it is not NLTK's Punkt.
//
// A sentence ends at a blank line; after 。！ or ？; and after . ! ? … or । if white space and then
// no lower-case letter follow. Closing quotes and brackets stay with it. The full stop of an
// initial, of a word like "e.g." and of a common English abbreviation ends nothing.
#pragma once

#include <string_view>
#include <vector>

namespace megalith {

/// White space between sentences is dropped, unless `keep_newlines`: then a sentence keeps what
/// follows it up to the last line end.
std::vector<std::string_view> split_sentences(std::string_view text, bool keep_newlines);

}  // namespace megalith
