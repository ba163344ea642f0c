// The rules of docs/architecture.md for the daemon's folders.
#include <gmock/gmock.h>

#include <filesystem>

#include "base/files.h"
#include "base/text.h"

namespace rdmacg {
namespace {

// Each may include only those before it.
constexpr std::array<std::string_view, 9> kFolders{"ledger", "io",     "store",  "devices", "groups",
                                                   "events", "meters", "upkeep", "control"};

TEST(Layers, AFolderIncludesOnlyThoseBeforeItAndOnlyTwoKnowJson) {
  std::size_t includes = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(DAEMON_DIR)) {
    const std::filesystem::path path = file.path().lexically_relative(DAEMON_DIR);
    if (path.extension() != ".h" && path.extension() != ".cpp") continue;
    const std::string folder = *path.begin();
    const auto* own = std::ranges::find(kFolders, folder);
    EXPECT_EQ(own != kFolders.end(), path.has_parent_path()) << path;

    const std::string text = read_value(file.path());
    for (const char* word : {"Json", "JSON", "json.h", "_json", "json_", "nlohmann"}) {
      EXPECT_TRUE(folder == "control" || folder == "store" || !contains(text, word)) << path << " has " << word;
    }
    for (const std::string_view line : split(text, "\n")) {
      if (!line.starts_with("#include \"daemon/")) continue;
      EXPECT_LE(std::ranges::find(kFolders, split(line, "\"/").at(2)), own) << path << ": " << line;
      ++includes;
    }
  }
  EXPECT_GT(includes, 0);
}

}  // namespace
}  // namespace rdmacg
