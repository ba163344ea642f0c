// rdmacgd --measure, the process that fills a table for rdmactl devices --measure.
#pragma once

#include <string>

namespace rdmacg::daemon {

// Prints lines of JSON, each with how many it has `held`. It goes on only while those are read. The last has either
// "full", or in "stopped" why it went no further. Returns the exit status.
int measure_table(const std::string& device, const std::string& key);

// For the second process that it starts. The exit status is 0 if the table is full.
int confirm_full_table(const std::string& device, const std::string& key);

}  // namespace rdmacg::daemon
