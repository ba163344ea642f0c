#include "daemon/events/journal.h"

#include <fmt/format.h>

#include "causes/findings.h"
#include "daemon/io/log.h"

namespace rdmacg::daemon {

void write_to_journal(const model::Event& event) {
  std::map<std::string, std::string> fields{{"MESSAGE_ID", "6d1f0c3a9b7e4f52a8c4d2e90b5a7c31"}};
  for (auto& [key, value] : model::plain_fields(event)) {
    if (key == "message") continue;
    for (char& c : key) c = static_cast<char>(std::toupper(c));
    fields["RDMACG_" + key] = std::move(value);
  }
  log(causes::is_harmless(event) || event.cause == model::Cause::error ? LOG_INFO : LOG_WARNING,
      fmt::format("{}[{}]: {}{}", event.command, event.pid, event.message,
                  event.count > 1 ? fmt::format(" ({} times)", event.count) : ""),
      fields);
}

}  // namespace rdmacg::daemon
