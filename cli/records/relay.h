// Has many nodes run the command that was typed here, and shows equal answers once.
#pragma once

#include "cli/records/sources.h"

namespace rdmacg::cli {

enum class Relayed { question, change };

// The line has been parsed, and has -w. Returns the exit status.
int relay(const CommandLine& line, const Sources& sources, Relayed kind,
          const std::vector<std::string>& more_words = {});

}  // namespace rdmacg::cli
