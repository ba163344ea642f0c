// rdmacgd --measure, the process that fills a table for rdmactl devices --measure.
#pragma once

#include <string>

namespace rdmacg::daemon {

// Prints "filling HELD PID" now and then, and goes on only while that is read. Its last line is "full HELD" or
// "stopped HELD REASON". Returns the exit status.
int measure_table(const std::string& device, const std::string& key);

// For the second process that it starts. The exit status is 0 if the table is full.
int confirm_full_table(const std::string& device, const std::string& key);

}  // namespace rdmacg::daemon
