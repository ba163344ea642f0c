#include "daemon/store/ceilings_file.h"

#include "base/files.h"
#include "base/json.h"

namespace rdmacg::store {
namespace {

constexpr int kCeilingsFormat = 1;
constexpr const char* kCeilingsFile = "/ceilings.json";

}  // namespace

CeilingsByDevice read_ceilings(const std::string& state_dir) {
  try {
    const Json file = Json::parse(read_value(state_dir + kCeilingsFile));
    if (file.at("format") != kCeilingsFormat) return {};
    CeilingsByDevice all;
    for (const auto& [name, device] : file.at("devices").items()) {
      all[name].firmware = device.at("firmware");
      for (const Resource resource : kResources)
        all[name].of[resource] = optional_field<Count>(device, key_of(resource));
    }
    return all;
  } catch (const Json::exception&) {
    return {};
  }
}

Result<> write_ceilings(const std::string& state_dir, const CeilingsByDevice& ceilings) {
  Json devices = Json::object();
  for (const auto& [name, device] : ceilings) {
    devices[name]["firmware"] = device.firmware;
    for (const Resource resource : kResources) {
      if (const auto ceiling = device.of[resource]) devices[name][key_of(resource)] = *ceiling;
    }
  }
  return replace_file(state_dir + kCeilingsFile, to_text({{"format", kCeilingsFormat}, {"devices", devices}}) + "\n",
                      0600);
}

}  // namespace rdmacg::store
