// What a meter that is taken out of the kernel has counted, and no daemon has stored. It goes to a file in the runtime
// folder of the meter's owner, as a copy of today's tables.
#pragma once

#include "loader/mapped_tables.h"

namespace rdmacg::loader {

// Those that wait in a runtime folder, the oldest first.
std::vector<std::string> list_saved_tables(const std::string& runtime_dir);

// Each stops a meter, saves its tables and removes it. They succeed if there is no such meter.
Result<> retire_meter();
// That of release 0.3.0, whose tables have another format.
Result<> retire_older_meter();

// Whether that is there, and belongs to the daemon with this runtime folder.
[[nodiscard]] bool has_older_meter(const std::string& runtime_dir);
// So that its limits cannot fail the trial of its successor.
void exempt_from_older_meter(const bpf::Process& process);

}  // namespace rdmacg::loader
