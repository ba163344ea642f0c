// What top shows: the devices, and one row for each job, container or other cgroup that holds something.
#pragma once

#include "cli/commands.h"
#include "model/device_use.h"
#include "model/group_report.h"

namespace rdmacg::cli {

// The shares are negative where there is nothing to measure against.
struct Tightness {
  std::string device;
  Resource resource = Resource::other;
  Count use = 0;
  std::optional<Count> limit;
  double of_limit = -1;
  double of_table = -1;
};

struct OverviewRow {
  model::GroupReport group;  // without the use of the rows below it
  std::string name;
  Tightness tightest;
  double largest_share = -1;  // of any table
  Count refused = 0;
};

struct Overview {
  std::vector<model::DeviceUse> devices;  // the fullest first
  std::vector<OverviewRow> rows;          // the worst first
  bool has_kernel_meter = false;
  bool is_disabled = false;
};

Overview read_overview(const Arguments& arguments);

}  // namespace rdmacg::cli
