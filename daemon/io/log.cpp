#include "daemon/io/log.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>
#include <systemd/sd-journal.h>
#include <unistd.h>

#include <vector>

#include "base/text.h"

namespace rdmacg::daemon {
namespace {

bool stderr_is_journal() {
  struct stat status {};
  const char* stream = secure_getenv("JOURNAL_STREAM");
  return stream != nullptr && fstat(STDERR_FILENO, &status) == 0 &&
         fmt::format("{}:{}", status.st_dev, status.st_ino) == stream;
}

}  // namespace

void log(int priority, std::string_view message, const std::map<std::string, std::string>& fields) {
  const std::string text = printable(message);
  std::vector<std::string> entries{"MESSAGE=" + text, fmt::format("PRIORITY={}", priority),
                                   "SYSLOG_IDENTIFIER=rdmacgd"};
  for (const auto& [name, value] : fields) entries.push_back(fmt::format("{}={}", name, printable(value)));
  std::vector<iovec> parts;
  parts.reserve(entries.size());
  for (std::string& entry : entries) parts.push_back({entry.data(), entry.size()});
  sd_journal_sendv(parts.data(), static_cast<int>(parts.size()));

  // A terminal on hold or a pipe that nobody reads must not stop enforcement.
  static const bool kToStderr = !stderr_is_journal();
  if (pollfd output{STDERR_FILENO, POLLOUT, 0}; kToStderr && poll(&output, 1, 0) > 0) {
    std::fputs(fmt::format("rdmacgd: {}\n", text).c_str(), stderr);
  }
}

}  // namespace rdmacg::daemon
