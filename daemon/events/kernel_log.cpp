#include "daemon/events/kernel_log.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "base/text.h"
#include "host/process.h"

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kKeptLines = 256;
constexpr std::size_t kLinesInEvent = 5;
constexpr std::size_t kLineBytes = 300;

// "mlx5_1" is not in "mlx5_10".
bool has_word(std::string_view line, const std::string& word) {
  for (std::size_t at = line.find(word); !word.empty() && at != std::string_view::npos; at = line.find(word, at + 1)) {
    if (at + word.size() == line.size() || std::isalnum(static_cast<unsigned char>(line[at + word.size()])) == 0)
      return true;
  }
  return false;
}

bool names_device(std::string_view line, const Device& device) {
  return has_word(line, device.name) || (device.traits && has_word(line, device.traits->bus_address));
}

bool is_about(std::string_view line, const Device& device, const DeviceList& devices) {
  if (names_device(line, device)) return true;
  if (std::ranges::any_of(devices.all(), [&](const Device& other) { return names_device(line, other); })) return false;
  const std::array<std::string, 4> words{device.driver(), "infiniband", "ib_core", "uverbs"};
  return std::ranges::any_of(words, [&](const std::string& word) { return has_word(line, word); });
}

}  // namespace

KernelLog::KernelLog() : file_(open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
  // A container can have /dev/null in its place.
  constexpr unsigned kLogMinor = 11;
  const auto node = host::identify(file_.get(), "");
  if (!node || minor(node->character_device) != kLogMinor) file_ = {};
  if (!file_) return;
  source_ = Source::on_io(file_.get(), EPOLLIN, [this] { read_lines(64); });
}

// Each read is one record: "PRIORITY,NUMBER,MICROSECONDS,FLAGS;TEXT", and further lines of details.
void KernelLog::read_lines(std::size_t most) {
  std::array<char, 8192> buffer;
  for (; file_ && most != 0; --most) {
    const ssize_t size = read(file_.get(), buffer.data(), buffer.size());
    if (size < 0 && errno == EPIPE) continue;  // some were overwritten
    if (size <= 0) break;
    const std::string_view record(buffer.data(), static_cast<std::size_t>(size));
    const std::size_t start = record.find(';') + 1;
    const auto header = split(record.substr(0, start), ",");
    if (header.size() < 3) continue;
    // The log's clock drifts away from ours over months, so it dates only the lines that are older than the daemon.
    const std::chrono::microseconds logged(parse_number<std::int64_t>(header[2]).value_or(0));
    lines_.push_back({has_caught_up_ ? Clock::now() : Clock::time_point(logged),
                      from_bytes(record.substr(start, std::min(record.find('\n') - start, kLineBytes)))});
    if (lines_.size() > kKeptLines) lines_.pop_front();
  }
  if (pollfd more{file_.get(), POLLIN, 0}; poll(&more, 1, 0) == 0) has_caught_up_ = true;
}

std::vector<std::string> KernelLog::lines_about(const Device& device, const DeviceList& devices,
                                                Clock::time_point moment) {
  read_lines(4 * kKeptLines);
  std::vector<std::string> found;
  for (const Line& line : lines_) {
    if (line.time > moment - 500ms && line.time < moment + 1s && is_about(line.text, device, devices))
      found.push_back(line.text);
  }
  found.erase(found.begin(), found.end() - static_cast<std::ptrdiff_t>(std::min(found.size(), kLinesInEvent)));
  return found;
}

}  // namespace rdmacg::daemon
