#include "daemon/store/capacities_file.h"

#include "base/files.h"
#include "base/json.h"
#include "daemon/io/log.h"

namespace rdmacg::store {
namespace {

constexpr int kCapacitiesFormat = 1;
constexpr const char* kCapacitiesFile = "/capacities.json";

SizesByModel sizes_in(const Json& file) {
  if (file.at("format") != kCapacitiesFormat) throw std::runtime_error("it has another format");
  SizesByModel all;
  for (const auto& [name, tables] : file.at("models").items()) {
    for (const Resource resource : kResources) {
      if (!tables.contains(key_of(resource))) continue;
      const Json& table = tables.at(key_of(resource));
      const Json& size = table.at("size");
      if (!size.is_number_unsigned() || size == 0 || size > kMaxCount) throw std::runtime_error("a size is no count");
      all[name][resource] = {size, model::capacity_from(table.at("from"))};
    }
  }
  return all;
}

}  // namespace

SizesByModel read_capacities(const std::string& state_dir) {
  const std::string path = state_dir + kCapacitiesFile;
  try {
    return file_exists(path) ? sizes_in(Json::parse(read_value(path))) : SizesByModel();
  } catch (const std::exception& error) {
    daemon::log(LOG_WARNING, fmt::format("{} is ignored: {}; run rdmactl devices --measure", path, error.what()));
    return {};
  }
}

Result<> write_capacities(const std::string& state_dir, const SizesByModel& sizes) {
  Json models = Json::object();
  for (const auto& [name, tables] : sizes) {
    for (const Resource resource : kResources) {
      if (const auto found = tables[resource])
        models[name][key_of(resource)] = {{"size", found->size}, {"from", name_of(found->from)}};
    }
  }
  return replace_file(state_dir + kCapacitiesFile, to_text({{"format", kCapacitiesFormat}, {"models", models}}) + "\n",
                      0600);
}

}  // namespace rdmacg::store
