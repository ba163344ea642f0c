#pragma once

#include "host/process.h"

namespace rdmacg::host {

// Whether `path` leads the process to the folder where it leads us. It compares mount tables and looks up
// no file, so a file system that the process's owner serves cannot make it wait.
bool sees_our_folder(const Process& process, const std::string& path);

}  // namespace rdmacg::host
