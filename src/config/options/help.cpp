// The option table as --help and as a page of the manual.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <sstream>

#include "config/options/options.h"

namespace megalith {
namespace {

constexpr size_t kHelpWidth = 100;
constexpr int64_t kTwoScreens = 60;

int64_t lines_in(std::string_view text) { return std::ranges::count(text, '\n'); }

/// A section's title without the remark that may follow it.
std::string topic_of(const std::string& title) {
  const size_t remark = title.rfind(" (");
  return title.find(' ', remark + 2) == std::string::npos ? title : title.substr(0, remark);
}

/// Breaks text into lines that each start with `indent`.
std::string wrap(const std::string& text, std::string_view indent) {
  std::string wrapped;
  std::string line;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (!line.empty() && indent.size() + line.size() + word.size() >= kHelpWidth) {
      wrapped += fmt::format("{}{}\n", indent, std::exchange(line, ""));
    }
    line += line.empty() ? word : " " + word;
  }
  return fmt::format("{}{}{}\n", wrapped, indent, line);
}

/// Escapes text for a Markdown table cell. Code spans need fewer escapes.
std::string cell(std::string_view text) {
  std::string escaped;
  bool in_code = false;
  for (const char character : text) {
    if (character == '`') in_code = !in_code;
    if (character == '|' || (!in_code && (character == '<' || character == '*'))) escaped += '\\';
    escaped += character;
  }
  return escaped;
}

const char* word_of(OnResume rule) {
  if (rule == OnResume::kInherited) return "inherited";
  if (rule == OnResume::kTranslated) return "as the flags that it sets";
  return rule == OnResume::kChecked ? "checked" : "per job";
}

/// A table whose rows are the reasons, each with the flags to which it applies.
class FlagsByReason {
 public:
  void add(const std::string& reason, const std::string& flags) {
    const auto row = std::ranges::find(rows_, reason, &Row::reason);
    if (row == rows_.end()) return rows_.push_back({reason, flags});
    row->flags += " " + flags;
  }

  std::string text(std::string_view title) const {
    if (rows_.empty()) return "";
    std::string table = fmt::format("\n## {}\n\n| Flags | Reason |\n|---|---|\n", title);
    for (const Row& row : rows_) table += fmt::format("| {} | {} |\n", row.flags, cell(row.reason));
    return table;
  }

 private:
  struct Row {
    std::string reason;
    std::string flags;
  };
  std::vector<Row> rows_;
};

}  // namespace

std::string Options::description_of(const Flag& flag) {
  std::string text = flag.has_effect ? flag.help : "No effect: " + flag.help;
  if (!text.ends_with('.')) text += '.';
  if (!flag.aliases.empty()) text += fmt::format(" Also spelt {}.", fmt::join(flag.aliases, ", "));
  if (flag.on_resume == OnResume::kInherited && flag.arity == Arity::kNone)
    text += fmt::format(" {} undoes it.", negation_of(flag.name));
  if (flag.is_required) return text + " Required.";
  return flag.default_text.empty() ? text : fmt::format("{} Default: {}.", text, flag.default_text);
}

std::string Options::help(std::string_view topic) const {
  if (topic == "markdown") return reference_page();
  if (topic == "completions") return completions();
  if (!topic.empty() && topic != "all") return help_on(topic).substr(1);
  const std::string heading =
      fmt::format("Usage: megalith {} [flags] [@file of flags]\n\n{}\nExample:\n  {}\n", command_,
                  wrap(summary_, ""), example_);
  const std::string all = heading + help_of([](const Flag&) { return true; });
  return topic == "all" || lines_in(all) <= kTwoScreens ? all : overview(heading);
}

std::string Options::help_of(const std::function<bool(const Flag&)>& is_wanted) const {
  std::string text;
  std::string_view section;
  for (const Flag& flag : flags_) {
    if (flag.is_refused || !is_wanted(flag)) continue;
    if (flag.section != section) text += fmt::format("\n{}:\n", section = flag.section);
    text += fmt::format("  {}{}{}\n{}", flag.name, flag.placeholder.empty() ? "" : " ",
                        flag.placeholder, wrap(description_of(flag), "      "));
  }
  return text;
}

/// A flag, or else the sections with the topic in their title, or else the flags that mention it.
std::string Options::help_on(std::string_view topic) const {
  if (has(topic)) {
    const Flag& named = at(topic);
    if (named.is_refused) return fmt::format("\n{} is refused: {}\n", named.name, named.help);
    return help_of([&](const Flag& flag) { return &flag == &named; });
  }
  const auto is_about = [word = std::string(topic)](const std::string& text) {
    return strcasestr(text.c_str(), word.c_str()) != nullptr;
  };
  std::string text = help_of([&](const Flag& flag) { return is_about(topic_of(flag.section)); });
  if (text.empty())
    text = help_of([&](const Flag& flag) { return is_about(flag.name) || is_about(flag.help); });
  if (text.empty())
    refuse("no flag of {0} is about '{1}'; megalith help {0} lists the topics", command_, topic);
  return text;
}

/// The first sections in full, as long as they fit, and then the titles of all.
std::string Options::overview(const std::string& heading) const {
  Words sections;
  for (const Flag& flag : flags_) {
    if (!flag.is_refused && std::ranges::count(sections, flag.section) == 0)
      sections.push_back(flag.section);
  }
  std::string topics = "\nTopics:\n";
  const size_t rows = (sections.size() + 1) / 2;
  for (size_t row = 0; row < rows; ++row) {
    const std::string left = topic_of(sections[row]);
    topics += row + rows < sections.size()
                  ? fmt::format("  {:<51} {}\n", left, topic_of(sections[row + rows]))
                  : fmt::format("  {}\n", left);
  }
  topics += fmt::format(
      "\n  megalith help {0} WORD      the topics with that word, or else the flags with it\n"
      "  megalith help {0} --FLAG    one flag\n"
      "  megalith help {0} all       every flag\n",
      command_);
  std::string text = heading;
  for (const std::string& section : sections) {
    const std::string flags = help_of([&](const Flag& flag) { return flag.section == section; });
    if (lines_in(text) + lines_in(flags) + lines_in(topics) > kTwoScreens) break;
    text += flags;
  }
  return text + topics;
}

/// For the shells' completion: a line for each flag, with its placeholder after a space.
std::string Options::completions() const {
  std::string text;
  for (const Flag& flag : flags_) {
    if (flag.has_effect) text += fmt::format("{} {}\n", flag.name, flag.placeholder);
  }
  return text;
}

std::string Options::reference_page() const {
  std::string page = fmt::format(
      "# The flags of `megalith {0}`\n\n{1}\n```sh\n{2}\n```\n\n"
      "`megalith {0} --help=markdown` writes this page from the table that parses the flags.\n",
      command_, wrap(summary_, ""), example_);
  const bool resumes = usual_rule_ == OnResume::kInherited;
  if (resumes) {
    page +=
        "\nThe last column says what happens to a flag that is omitted when a run is\n"
        "[resumed](../guides/training.md#what-a-resumed-run-keeps).\n";
  }
  FlagsByReason ignored;
  FlagsByReason refusals;
  std::string_view section;
  for (const Flag& flag : flags_) {
    const std::string usage = cell(
        fmt::format("`{}{}{}`", flag.name, flag.placeholder.empty() ? "" : " ", flag.placeholder));
    if (!flag.has_effect) {
      (flag.is_refused ? refusals : ignored).add(flag.help, usage);
      continue;
    }
    if (flag.section != section) {
      page += fmt::format("\n## {}\n\n| Flag | Meaning |{}\n", section = flag.section,
                          resumes ? " On resuming |\n|---|---|---|" : "\n|---|---|");
    }
    page += fmt::format("| {} | {} |", usage, cell(description_of(flag)));
    page += resumes ? fmt::format(" {} |\n", word_of(flag.on_resume)) : "\n";
  }
  return page + ignored.text("Accepted, and reported as having no effect") +
         refusals.text("Refused");
}

}  // namespace megalith
