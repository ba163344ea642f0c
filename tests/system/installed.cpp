#include "tests/system/installed.h"

namespace rdmacg::test {

std::string rdmactl(const std::string& arguments) { return product_path("bin/rdmactl") + " " + arguments; }

Json installed_json(const std::string& arguments) { return Json::parse(shell(rdmactl(arguments + " --json")).out); }

std::vector<std::string> code_blocks(const std::string& page, const std::string& language) {
  const std::string text = read_value(program(page));
  const std::string opening = "```" + language + "\n";
  std::vector<std::string> blocks;
  for (std::size_t at = text.find(opening); at != std::string::npos; at = text.find(opening, at)) {
    at += opening.size();
    blocks.push_back(text.substr(at, text.find("```", at) - at));
  }
  return blocks;
}

}  // namespace rdmacg::test
