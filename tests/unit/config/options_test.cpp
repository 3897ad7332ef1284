#include "config/options/options.h"

#include <gtest/gtest.h>

#include "support/refusal.h"
#include "support/scratch_folder.h"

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
    options.toggle_off("--no-bias", bias, "No bias.");
    options.choice("--style", style, {{"flat", 0}, {"steep", 1}}, "Style.");
    options.add("--data-path", paths, "Paths.");
    options.alias("--depth", "--num-layers");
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

TEST(Options, TakeAbbreviationsOnlyWhenAllowed) {
  const auto parsed = [](const std::vector<std::string>& words) {
    std::string input;
    std::string format;
    bool is_indexed = false;
    Options options("try", "Tries.", "megalith try");
    options.add("--input-format", format, "Format.");
    options.add("--input", input, "Input.");
    options.toggle("--index", is_indexed, "Index.");
    options.allow_abbreviations();
    options.parse(words);
    return input + "," + format;
  };
  EXPECT_EQ(parsed({"--inp", "a", "--input-f=b", "--ind"}), "a,b");
  EXPECT_TRUE(is_refused([&] { parsed({"--in", "a"}); }, {"ambiguous", "--index", "--input"}));
  EXPECT_EQ(Table({"--depth", "5"}).layers, 5);
}

TEST(Options, TakeHyphensInPlaceOfUnderscores) {
  const auto parsed = [](const Options::Words& words) {
    bool is_on = false;
    Options options("try", "Tries.", "megalith try");
    options.toggle("--use-opt_param", is_on, "On.");
    options.parse(words);
    return is_on;
  };
  EXPECT_TRUE(parsed({"--use-opt-param"}));
  EXPECT_FALSE(parsed({"--use-opt_param", "--no-use-opt-param"}));
  EXPECT_TRUE(is_refused([&] { parsed({"--use_opt_param"}); }, {"did you mean --use-opt_param?"}));
}

TEST(Options, LoseNoBareWord) {
  using Words = Options::Words;
  const auto parsed = [](auto target, const Words& words) {
    std::string output;
    Options options("try", "Tries.", "megalith try");
    options.add("--input", target, "Input.");
    options.add("--output", output, "Output.");
    options.take_positional("--input");
    options.parse(words);
    return target;
  };
  EXPECT_EQ(parsed(Words(), {"lr=1", "--output", "x", "-", "--input=c", "d"}),
            (Words{"lr=1", "-", "c", "d"}));
  EXPECT_EQ(parsed(Path(), {"--output", "x", "a"}), Path("a"));
  EXPECT_TRUE(is_refused([&] { parsed(Path(), {"--input=a", "b"}); }, {"one path, not also b"}));
  EXPECT_TRUE(is_refused([&] { parsed(Words(), {"a", "-o", "x"}); }, {"unknown flag -o"}));
  EXPECT_TRUE(is_refused([] { const Table table({"--no-bias", "a"}); }, {"unknown argument a"}));
}

class FlagFile : public testing::Test {
 protected:
  /// The argument that names a new file with this text.
  std::string file(const std::string& name, std::string_view text) const {
    write_file(folder_.path() / name, text);
    return "@" + (folder_.path() / name).string();
  }

 private:
  ScratchFolder folder_;
};

TEST_F(FlagFile, IsSplitAsAShellWould) {
  const Table table({file("a",
                          "\xEF\xBB\xBF# the job\r\n--num-layers\t3 \\ \r\n\r\n"
                          "  --data-path 'a b' \"c \\\"d\\\"\" e\\ f g#h '$HOME' # it's all\r\n"
                          "--lr=\"2\"")});
  EXPECT_EQ(table.layers, 3);
  EXPECT_EQ(table.rate, 2);
  EXPECT_EQ(table.paths, (std::vector<std::string>{"a b", "c \"d\"", "e f", "g#h", "$HOME"}));
}

TEST_F(FlagFile, StandsWhereItIsNamed) {
  const std::string inner = file("inner", "--lr 2 --style steep");
  const std::string outer = file("outer", "--num-layers 3 " + inner);
  const Table table({"--lr", "1", "--data-path", "a", file("list", "b\nc"), outer, "--depth", "4"});
  EXPECT_EQ(table.paths, (std::vector<std::string>{"a", "b", "c"}));
  EXPECT_EQ(table.rate, 2);
  EXPECT_EQ(table.layers, 4);
  EXPECT_EQ(table.options.setting("--lr").source, inner);
  EXPECT_EQ(table.options.setting("--num-layers").source, "command line");
}

TEST_F(FlagFile, IsNamedInEachRefusal) {
  const auto reading = [&](std::string_view text) {
    return [argument = file("bad", text)] { const Table table({argument}); };
  };
  EXPECT_TRUE(is_refused(reading("--lr 1\n--data-path 'a"), {"bad, line 2", "quote"}));
  EXPECT_TRUE(is_refused(reading("--data-path ${DATA}/a"), {"bad, line 1", "variables"}));
  EXPECT_TRUE(is_refused(reading("--lr fast"), {"--lr", "fast", "/bad"}));
  EXPECT_TRUE(is_refused(reading("--num-layer 2"), {"/bad", "did you mean --num-layers?"}));
  EXPECT_TRUE(is_refused(reading(file("bad", "")), {"/bad includes itself"}));
  EXPECT_TRUE(is_refused([] { const Table table({"--style", "@x"}); }, {"not '@x'"}));
}

}  // namespace
}  // namespace megalith
