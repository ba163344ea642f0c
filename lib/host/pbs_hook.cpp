#include "host/pbs_hook.h"

#include <algorithm>
#include <cstdlib>

#include "base/files.h"
#include "base/text.h"

namespace rdmacg::host {
namespace {

// From lines of KEY=VALUE; the last one counts.
std::string_view value_of(std::string_view text, std::string_view key) {
  std::string_view value;
  for (const std::string_view line : split(text, "\n")) {
    const std::size_t equals = line.find('=');
    if (equals != std::string_view::npos && line.substr(0, equals) == key) value = trimmed(line.substr(equals + 1));
  }
  return value;
}

}  // namespace

bool PbsHook::uses(const std::string& hierarchy) const {
  if (hierarchy == "systemd") return true;
  // A site may also write a condition on the node here, as text. That may be true, so only false counts as off.
  const Json::json_pointer enabled("/cgroup/" + hierarchy + "/enabled");
  return settings.contains(enabled) && settings.at(enabled) != false;
}

std::optional<PbsHook> read_pbs_hook() {
  const char* named = std::getenv("PBS_CONF_FILE");
  const std::string conf = read_value(named != nullptr ? named : "/etc/pbs.conf");
  if (value_of(conf, "PBS_START_MOM") != "1") return std::nullopt;
  const std::string_view mom_home = value_of(conf, "PBS_MOM_HOME");
  const std::string hook =
      fmt::format("{}/mom_priv/hooks/pbs_cgroups", mom_home.empty() ? value_of(conf, "PBS_HOME") : mom_home);
  // PBS writes "enabled" only if it is false.
  const std::string attributes = read_value(hook + ".HK");
  if (attributes.empty() || value_of(attributes, "enabled") == "false") return std::nullopt;
  return PbsHook{Json::parse(read_value(hook + ".CF"), nullptr, false)};
}

bool has_pbs_job_folder(const std::string& mount) {
  return std::ranges::any_of(list_folder(mount), [&](const std::string& name) {
    return name.ends_with(".service") && file_exists(fmt::format("{}/{}/jobid", mount, name));
  });
}

}  // namespace rdmacg::host
