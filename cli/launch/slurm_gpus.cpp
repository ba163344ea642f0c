#include "cli/launch/slurm_gpus.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/text.h"

namespace rdmacg::cli {
namespace {

Count gpus_in_list(std::string_view list) {
  std::string plain;
  bool is_in_detail = false;
  for (const char c : list) {
    if (c == '(' || c == ')') {
      is_in_detail = c == '(';
    } else if (!is_in_detail) {
      plain += c;
    }
  }
  Count whole = 0;
  bool has_part = false;
  for (const std::string_view gres : split(plain, ",")) {
    const std::string_view name = gres.substr(0, gres.find(':'));
    // The type of a MIG slice ends in its profile, such as 1g.10gb.
    const bool is_slice = fnmatch("gpu:*[0-9]g.[0-9]*gb*", std::string(gres).c_str(), 0) == 0;
    has_part |= is_slice || name == "shard" || name == "mps";
    if (name == "gpu" && !is_slice) whole += parse_number<std::uint16_t>(gres.substr(gres.rfind(':') + 1)).value_or(1);
  }
  return std::max<Count>(whole, has_part ? 1 : 0);
}

}  // namespace

Count whole_gpus(Count devices, std::string_view visible) {
  const auto slices = static_cast<Count>(
      std::ranges::count_if(split(visible, ","), [](std::string_view name) { return name.starts_with("MIG-"); }));
  return devices > slices ? devices - slices : std::min<Count>(devices, 1);
}

std::optional<Count> gpus_in_gres(std::string_view lists) {
  std::optional<Count> least;
  for (const std::string_view list : split(lists, " ")) {
    if (const Count gpus = gpus_in_list(list); gpus != 0) least = tighter(least, gpus);
  }
  return least;
}

}  // namespace rdmacg::cli
