#include "config/options.h"

#include <gtest/gtest.h>

#include "support/refusal.h"

namespace megalith {
namespace {

struct Table {
  int64_t layers = 0;
  double rate = 0.5;
  bool bias = true;
  int style = 0;
  std::vector<std::string> paths;
  Options options{"try", "Tries.", "megalith try"};

  explicit Table(const std::vector<std::string>& arguments) {
    options.add("--num-layers", layers, kPositive, "Layers.");
    options.add("--lr", rate, {}, "Rate.");
    options.toggle("--no-bias", bias, "No bias.", false);
    options.choice("--style", style, {{"flat", 0}, {"steep", 1}}, "Style.");
    options.add("--data-path", paths, "Paths.");
    options.refused("--warmup", "use --lr-warmup-fraction");
    options.parse(arguments);
  }
};

TEST(Options, ParseAsMegatronDoes) {
  const Table table({"--data-path", "x", "--num-layers", "3", "--lr", "-.01", "--num-layers=4",
                     "--data-path", "1", "a", "2", "b", "--no-bias", "--style=steep"});
  EXPECT_EQ(table.layers, 4);
  EXPECT_EQ(table.rate, -0.01);
  EXPECT_FALSE(table.bias);
  EXPECT_EQ(table.style, 1);
  EXPECT_EQ(table.paths, (std::vector<std::string>{"1", "a", "2", "b"}));
  EXPECT_TRUE(table.options.given("--lr"));
  EXPECT_FALSE(Table({}).options.given("--lr"));
}

TEST(Options, NameWhatIsWrong) {
  const auto parsing = [](const std::vector<std::string>& words) {
    return [words] { const Table table(words); };
  };
  EXPECT_TRUE(is_refused(parsing({"--num_layers", "3"}), {"did you mean --num-layers?"}));
  EXPECT_TRUE(is_refused(parsing({"--num", "3"}), {"unknown flag --num;"}));
  EXPECT_TRUE(is_refused(parsing({"--num-layers", "1e9"}), {"whole number", "1e9"}));
  EXPECT_TRUE(is_refused(parsing({"--num-layers", "0"}), {"--num-layers", "at least 1"}));
  EXPECT_TRUE(is_refused(parsing({"--lr", "nan"}), {"--lr", "nan"}));
  EXPECT_TRUE(is_refused(parsing({"--lr", "--no-bias"}), {"--lr needs a value"}));
  EXPECT_TRUE(is_refused(parsing({"--no-bias=0"}), {"takes no value"}));
  EXPECT_TRUE(is_refused(parsing({"--style", "round"}), {"flat, steep", "round"}));
  EXPECT_TRUE(is_refused(parsing({"--warmup", "1"}), {"--lr-warmup-fraction"}));
}

}  // namespace
}  // namespace megalith
