// What top shows: the devices, and one row for each job, container or other cgroup that holds something.
#pragma once

#include "cli/common/queries.h"

namespace rdmacg::cli {

// The shares are negative where there is nothing to measure against.
struct TightestResource {
  std::string device;
  Resource resource = Resource::other;
  Count use = 0;
  std::optional<Count> limit;
  double of_limit = -1;
  double of_table = -1;
  std::optional<Count> guarantee;
  std::optional<Count> room;
};

struct OverviewRow {
  model::GroupReport group;  // without the use of the rows below it
  std::string name;
  TightestResource tightest;
  double largest_share = -1;  // of any table
  Count refused = 0;
};

struct Overview {
  std::vector<model::DeviceUse> devices;  // the fullest first
  std::vector<OverviewRow> rows;          // the worst first
  LiveNode node;
};

// By user, a row is the sum of the rows of one user.
Overview read_overview(const Filter& filter, bool is_by_user);

}  // namespace rdmacg::cli
