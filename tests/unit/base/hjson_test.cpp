#include "base/json.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "support/refusal.h"

namespace megalith {
namespace {

constexpr const char* kStrict =
    R"({"a": 5e8, "b": {"c": [0.9, -1, null], "d": true}, "e": "x // \"y\" # é", "f": "/p//q"})";

TEST(Hjson, ReadsJsonAsTheLibraryDoes) {
  EXPECT_EQ(parse_hjson(kStrict, "f"), Json::parse(kStrict));
}

TEST(Hjson, TakesWhatPeopleWrite) {
  const char* loose = R"(# no braces
    a: 1 // replaced below
    'b': { c: [0.9, /* two */ -1, null,], "d": true// on
    },
    e: 'x // "y" # \u00e9'
    f: /p//q
    "a": 5e8,)";
  EXPECT_EQ(parse_hjson(loose, "f"), Json::parse(kStrict));
}

TEST(Hjson, NamesTheLineAtFault) {
  const auto parsing = [](const std::string& text) { return [text] { parse_hjson(text, "f"); }; };
  EXPECT_TRUE(is_refused(parsing("{\n\"a\": 1 \"b\": 2}"), {"line 2", "comma"}));
  EXPECT_TRUE(is_refused(parsing("{\n\n\"a\" 1}"), {"line 3", "colon"}));
  EXPECT_TRUE(is_refused(parsing("{\"a\": ,}"), {"value is missing"}));
  EXPECT_TRUE(is_refused(parsing("{\"a\": {}"), {"} is missing"}));
  EXPECT_TRUE(is_refused(parsing("{\"a\": \"\\x\"}"), {"escape"}));
  EXPECT_TRUE(is_refused(parsing("{} {}"), {"more text"}));
  EXPECT_TRUE(is_refused(parsing("{/* }"), {"comment"}));
  EXPECT_TRUE(is_refused(parsing(" // nothing"), {"empty"}));
  EXPECT_TRUE(is_refused(parsing("a: " + std::string(100'000, '[')), {"deeper"}));
}

}  // namespace
}  // namespace megalith
