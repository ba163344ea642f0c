// What commands share in showing the groups of a status report or of the history.
#pragma once

#include <cstdio>

#include "model/group_report.h"

namespace rdmacg::cli {

// In the order of devices and resources.
void each_usage(const model::GroupReport& group, const auto& visit) {
  for (const auto& [device, usage] : group.devices) {
    for (const Resource resource : kResources) {
      if (const auto& figures = usage[resource]) visit(device, resource, *figures);
    }
  }
}

// By its label, or else by who used it. "-" if that is unknown.
std::string owner_of(const model::GroupReport& group);
// A job as its owner knows it, or else the path.
std::string name_of(const model::GroupReport& group);
// The same in a sentence: "job 17", or the path.
std::string title_of(const model::GroupReport& group);

// "account=phys user=alice"
std::string labels_text(const model::Labels& labels);

// Such as "qp 4 of 4 (1 refused)", by device.
std::map<std::string, std::vector<std::string>> peak_texts(const model::GroupReport& group);
// A line for each device. False if the group has used none.
bool print_peaks(const model::GroupReport& group, std::FILE* stream);

}  // namespace rdmacg::cli
