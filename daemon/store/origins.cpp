#include "daemon/store/origins.h"

#include <filesystem>

#include "base/files.h"
#include "base/text.h"

namespace rdmacg::store {
namespace {

// The lowest Ethernet address that a maker gave to one of this machine's cards.
std::string card_address() {
  std::string lowest;
  for (const std::string& name : list_folder("/sys/class/net")) {
    const std::string folder = "/sys/class/net/" + name;
    const std::string address = read_value(folder + "/address");
    const bool is_makers = address.size() == std::strlen("00:11:22:33:44:55") &&
                           (parse_number<unsigned>(address.substr(0, 2), 16).value_or(2) & 2) == 0 &&
                           read_value(folder + "/addr_assign_type") == "0" && !read_link(folder + "/device").empty();
    if (is_makers && (lowest.empty() || address < lowest)) lowest = address;
  }
  return lowest;
}

// An image can carry /etc/machine-id and the host name along, and some boards share one UUID. To take one machine for
// two costs nothing, so one that tells nothing of itself counts as new at each boot.
std::string machine_name() {
  const std::string hardware = read_value("/sys/class/dmi/id/product_uuid") + card_address();
  return hardware.empty() ? read_value("/proc/sys/kernel/random/boot_id") : hardware;
}

// Empty for a database in memory.
std::string home_of(Sqlite& database) {
  static const std::string kMachine = machine_name();
  const std::filesystem::path file = database.file_name();
  return file.empty() ? "" : kMachine + " " + file.parent_path().string();
}

}  // namespace

void claim_origin(Sqlite& database) {
  const std::string home = home_of(database);
  if (home.empty() || !Origins(database).of_new_records().empty()) return;
  database.run(
      "CREATE TABLE IF NOT EXISTS origins (origin TEXT NOT NULL, first_id INTEGER NOT NULL, home TEXT NOT NULL)");
  // The first also stands for the records that an earlier release has left.
  database.run(
      "INSERT INTO origins SELECT lower(hex(randomblob(8))), CASE WHEN EXISTS (SELECT 1 FROM origins) THEN"
      " 1 + max(ifnull((SELECT max(id) FROM history), 0), ifnull((SELECT max(id) FROM events), 0)) ELSE 0 END, ?",
      {home});
}

Origins::Origins(Sqlite& database) {
  if (database.number("SELECT 1 FROM sqlite_master WHERE name = 'origins'") == 0) return;
  database.run("SELECT first_id, origin, home = ? FROM origins ORDER BY rowid", {home_of(database)},
               [&](const Row& row) {
                 in_order_.emplace_back(row.number(0), row.text(1));
                 own_ = row.number(2) != 0 ? row.text(1) : "";
               });
}

std::string Origins::of_record(std::int64_t id) const {
  const auto found =
      std::find_if(in_order_.rbegin(), in_order_.rend(), [&](const auto& each) { return each.first <= id; });
  return found == in_order_.rend() ? "" : found->second;
}

}  // namespace rdmacg::store
