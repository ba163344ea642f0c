#include "cli/output.h"

#include <fmt/chrono.h>
#include <libsmartcols.h>
#include <pwd.h>

#include <set>

#include "base/text.h"
#include "host/cgroups.h"
#include "policy/limit.h"

namespace rdmacg::cli {

void print_line(std::string_view line, std::FILE* stream) { std::fputs((printable(line) + "\n").c_str(), stream); }

void print_json(const Json& json, std::FILE* stream) { std::fputs((to_text(json, 2) + "\n").c_str(), stream); }

Table::Table(const std::vector<Column>& columns) : table_(scols_new_table(), scols_unref_table) {
  scols_table_enable_noencoding(table_.get(), 1);
  // Never cut or fold a name to fit the terminal: people paste them into commands.
  scols_table_set_termforce(table_.get(), SCOLS_TERMFORCE_NEVER);
  for (const Column& column : columns) {
    const int flags = column.style == Style::tree
                          ? SCOLS_FL_TREE
                          : SCOLS_FL_WRAP | (column.style == Style::number ? SCOLS_FL_RIGHT : 0);
    if (column.style == Style::number) number_widths_[&column - columns.data()] = std::strlen(column.title);
    libscols_column* made = scols_table_new_column(table_.get(), column.title, 0, flags);
    if (column.style != Style::tree)
      scols_column_set_wrapfunc(made, scols_wrapnl_chunksize, scols_wrapnl_nextchunk, nullptr);
  }
}

libscols_line* Table::add(const std::vector<Cell>& cells, libscols_line* parent) {
  for (auto& [column, width] : number_widths_) {
    for (const std::string& text : cells.at(column)) width = std::max(width, text.size());
  }
  return rows_.emplace_back(scols_table_new_line(table_.get(), parent), cells).first;
}

libscols_line* Table::add_plain(const std::vector<std::string>& cells) {
  std::vector<Cell> lines(cells.size());
  std::ranges::transform(cells, lines.begin(), [](const std::string& text) { return Cell{text}; });
  return add(lines);
}

void Table::print() const {
  for (const auto& [line, cells] : rows_) {
    for (std::size_t column = 0; column < cells.size(); ++column) {
      // The library aligns only the first line of a cell.
      const std::size_t width = number_widths_.contains(column) ? number_widths_.at(column) : 0;
      Cell shown;
      for (const std::string& text : cells[column]) shown.push_back(fmt::format("{:>{}}", printable(text), width));
      scols_line_set_data(line, column, join(shown, "\n").c_str());
    }
  }
  scols_print_table(table_.get());
}

void each_usage(const Json& entry, const std::function<void(const std::string&, Resource, const Json&)>& visit) {
  for (const auto& [device, usage] : entry.at("devices").items()) {
    for (const Resource resource : kResources) {
      if (const auto figures = usage.find(key_of(resource)); figures != usage.end()) visit(device, resource, *figures);
    }
  }
}

std::string amount_text(Resource resource, const Json& amount) {
  return amount.is_null() ? "-" : policy::format_amount(resource, amount);
}

std::vector<std::string> peak_lines(const Json& entry) {
  std::map<std::string, std::vector<std::string>> by_device;
  each_usage(entry, [&](const std::string& device, Resource resource, const Json& figures) {
    const Count refused = figures.at("refused");
    if (figures.at("peak") == 0 && refused == 0) return;
    const Json& limit = figures.at("effective_limit");
    by_device[device].push_back(fmt::format("{} {}{}{}", key_of(resource), amount_text(resource, figures.at("peak")),
                                            limit.is_null() ? "" : " of " + amount_text(resource, limit),
                                            refused == 0 ? "" : fmt::format(" ({} refused)", refused)));
  });
  std::vector<std::string> lines;
  lines.reserve(by_device.size());
  for (const auto& [device, peaks] : by_device) lines.push_back(fmt::format("{}: {}", device, join(peaks, ", ")));
  return lines;
}

bool is_job(const Json& entry) { return !entry.at("job").is_null() && text_field(entry, "preset").ends_with("-job"); }

std::vector<const Json*> principals(const Json& cgroups) {
  std::set<std::string, std::less<>> parents;
  for (const Json& entry : cgroups) {
    const std::string path = entry.at("path");
    if (path != "/" && !contains(path, "/@run-")) parents.emplace(host::parent_path(path));
  }
  std::vector<const Json*> chosen;
  for (const Json& entry : cgroups) {
    bool limited = false;
    each_usage(entry, [&](const std::string&, Resource, const Json& figures) {
      limited |= !figures.at("limit").is_null() || optional_field<Count>(figures, "observed_limit");
    });
    const bool stands_alone = entry.at("job").is_null() && !parents.contains(text_field(entry, "path"));
    if (limited || stands_alone || !entry.at("preset").is_null()) chosen.push_back(&entry);
  }
  return chosen;
}

std::string user_name(const Json& uid) {
  if (uid.is_null()) return "-";
  // Each look-up may go to a directory server.
  static std::map<uid_t, std::string> names;
  const auto [entry, is_new] = names.try_emplace(uid.get<uid_t>());
  if (is_new) {
    const passwd* user = getpwuid(entry->first);
    entry->second = user != nullptr ? user->pw_name : std::to_string(entry->first);
  }
  return entry->second;
}

std::string local_time(const std::string& utc) {
  std::tm parts{};
  if (strptime(utc.c_str(), "%Y-%m-%dT%H:%M:%S", &parts) == nullptr) return utc;
  return fmt::format("{:%Y-%m-%d %H:%M:%S}", fmt::localtime(timegm(&parts)));
}

}  // namespace rdmacg::cli
