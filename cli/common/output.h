// What commands share in showing results. Everything here makes its text safe for a terminal.
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "protocol/resource.h"

namespace rdmacg::cli {

void print_line(std::string_view line, std::FILE* stream = stdout);
// Folded to the width of the terminal.
void print_folded(std::string_view first, std::string_view text, std::size_t indent = 0);
// A report. It gets the members "host" and "time".
void print_json(Json json, std::FILE* stream = stdout);
void print_json_line(const Json& json, std::FILE* stream = stdout);

// An error or a warning, on stderr.
void complain(std::string_view message);
// What --json prints for a failure: `others`, with "ok" and "error".
Json error_json(std::string_view message, Json others = Json::object());

// A count or a size, or "-" for none.
std::string amount_text(Resource resource, std::optional<Count> amount);

std::string user_name(uid_t uid);

// In six columns at most: "99999", "131k", "1.5G".
std::string compact_amount(Resource resource, Count amount);
// "45s", "12m", "3h05m", "2d04h".
std::string span_text(WallTime::duration span);

// "2026-03-01 13:00:00", in the local zone.
std::string local_time(WallTime time);

// For a command that the reader may paste.
std::string shell_word(const std::string& word);

// The same for a target: "--job 17" or "--pod team/a", or the cgroup if `job` is empty.
std::string target_words(const std::string& job, const std::string& cgroup);

// On stderr, so that no table hides it.
void warn_of_disabled_limits();

}  // namespace rdmacg::cli
